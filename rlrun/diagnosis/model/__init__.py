"""Experiments on a twin of the policy that training never uses."""
