"""Assembling a run from its config, and carrying it out."""
