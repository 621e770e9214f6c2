"""Model-predictive control on a learned model: sampling and iterative LQR at every step, within limits."""
