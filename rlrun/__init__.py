"""A configuration-driven runner for reinforcement-learning experiments."""
