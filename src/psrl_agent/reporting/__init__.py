"""Statistics, figures, tables and pages, for whatever has results to show."""
