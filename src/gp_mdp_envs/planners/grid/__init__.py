"""Backward induction on a grid of states."""
