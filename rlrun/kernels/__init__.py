"""Compiled acting and gradients for the MLP on one CPU. The torch modules are the reference."""
