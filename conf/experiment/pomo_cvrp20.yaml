# @package _global_
defaults:
  - pomo_tsp20
  - _self_
  - override /env: cvrp

total_steps: 37_260_000_000  # about 81 million instances
env: {num_nodes: 20}
