"""Collecting rollouts, estimating advantages and learning from them."""
