"""From logs to the transitions that a model learns from."""
