"""Experiments on copies of the env that training never uses."""
