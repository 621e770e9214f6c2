"""Model predictive control: the problem, its solver, and the back-off from limits."""
