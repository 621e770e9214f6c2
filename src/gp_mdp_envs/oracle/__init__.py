"""Optimal values, and regret against them."""
