"""A GP made for a few trials, and the wrappers that tell any model what an engineer knows."""
