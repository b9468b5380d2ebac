# @package _global_
defaults:
  - pomo_tsp20
  - _self_
  - override /env: cvrp

total_steps: 882_900_000_000  # about 81 million instances
env: {num_nodes: 100}
