"""Gymnasium's vector envs, which step all their copies in one call."""
