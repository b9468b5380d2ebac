# @package _global_
defaults:
  - kool_tsp20
  - _self_
  - override /env: cvrp

total_steps: 6_976_000_000  # about 64 million instances
env: {num_nodes: 100, num_envs: 256}
