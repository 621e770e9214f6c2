"""From an exported log to transitions."""
