"""The learned model, for whatever the environment does not state: dynamics, reward, bounds and endings."""
