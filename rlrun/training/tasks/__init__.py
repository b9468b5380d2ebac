"""One Task for each kind of env."""
