"""Environments: Gymnasium adapters and batched tensor problems."""
