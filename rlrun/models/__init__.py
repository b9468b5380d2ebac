"""Policies, their action distributions and their normalisers."""
