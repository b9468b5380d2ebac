"""Compiled acting and gradients on one CPU. The torch modules are the reference."""
