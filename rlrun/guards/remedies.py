"""Advice whose key depends on the algorithm. `algo` holds the keys that the run's algorithm has."""

from collections.abc import Container

# Raising any of these makes a policy try more.
EXPLORING = ("entropy_coef", "epsilon_steps", "target_entropy")


def exploration_key(algo: Container[str]) -> str | None:
    return next((f"algo.{name}" for name in EXPLORING if name in algo), None)


def explore_more(algo: Container[str]) -> str:
    key = exploration_key(algo)
    return f"raise {key}" if key else "explore more"


def shrink_rewards(algo: Container[str]) -> str:
    return "set algo.normalize_returns=true" if "normalize_returns" in algo else "scale the env's rewards down"
