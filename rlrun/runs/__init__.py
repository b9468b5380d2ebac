"""The run folder, and what tracks a run."""
