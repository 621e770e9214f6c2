"""A benchmark's folder, and reading it back."""
