# @package _global_
defaults:
  - kool_tsp20
  - _self_
  - override /env: cvrp

total_steps: 2_944_000_000  # about 128 million instances
env: {num_nodes: 20}
