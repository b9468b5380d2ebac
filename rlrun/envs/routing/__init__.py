"""Routing problems: TSP and CVRP as tensors, their files, and local search."""
