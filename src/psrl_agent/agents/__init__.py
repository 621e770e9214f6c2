"""Agents: one loop, and the few lines in which the algorithms differ."""
