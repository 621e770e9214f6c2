"""Batched functions, and the GP priors that they are drawn from."""
