"""Fault records, and the checks and watchers that make them."""
