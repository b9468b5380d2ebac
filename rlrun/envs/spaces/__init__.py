"""Gymnasium's spaces as the arrays that a policy reads and writes."""
