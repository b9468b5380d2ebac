"""One dataclass per config section and kind. Their fields are the reference for every key."""
