"""Machine code for compiled envs, and the collector that plays a whole rollout on them in one call."""
