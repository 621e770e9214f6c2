"""Posteriors over dynamics, and the functions made from them."""
