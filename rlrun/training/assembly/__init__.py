"""Building a run's parts from its config. Each section names the function here that builds its part."""
