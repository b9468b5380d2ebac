"""Envs with several agents, as PettingZoo and RLlib write them."""
