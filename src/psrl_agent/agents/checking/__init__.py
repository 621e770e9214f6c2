"""Whether the model is any good, and if not, why."""
