"""Environments: building them, stepping their copies, and the built-in ones."""
