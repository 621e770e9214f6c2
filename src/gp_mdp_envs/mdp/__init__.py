"""What a task and an MDP are, and what is asked of a planner."""
