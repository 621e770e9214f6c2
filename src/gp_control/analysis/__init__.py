"""What can be asked of a model before it is trusted. None of it changes the model."""
