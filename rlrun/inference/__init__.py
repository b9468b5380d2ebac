"""What uses a saved run."""
