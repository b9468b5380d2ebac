"""Routing problems as batched tensors: TSP, asymmetric TSP, CVRP and orienteering, and their instance files."""
