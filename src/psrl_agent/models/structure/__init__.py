"""A GP for each output, which learns its kernel and the inputs that it depends on."""
