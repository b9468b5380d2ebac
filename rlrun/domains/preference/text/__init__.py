"""A causal language model that learns from a judge of pairs. It needs the `text` extra."""
