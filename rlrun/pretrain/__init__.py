"""Cloning logs or a controller before the algorithm trains."""
