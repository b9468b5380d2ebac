"""Fields of use. The core finds each through rlrun.config.registry, and imports none of them."""
