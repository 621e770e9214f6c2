"""The planner for real plants: short plans with feedback, made again at every step and scored on several draws."""
