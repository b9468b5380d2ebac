"""Where a run sends a copy of its record. Every logger is a `lightning.pytorch.loggers.Logger`."""
