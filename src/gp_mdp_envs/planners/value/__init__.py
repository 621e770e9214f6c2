"""Backward induction on a fitted value function, for any number of dimensions."""
