"""What is learned where the environment does not state it: prior, bounds, reward and endings."""
