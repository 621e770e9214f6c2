"""What an engineer knows of a plant, and the belief and the policy that use it."""
