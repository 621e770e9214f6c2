"""From stored runs to a summary, tables and figures."""
