# @package _global_
defaults:
  - kool_tsp20
  - _self_

total_steps: 12_800_000_000  # 128 million instances
env: {num_nodes: 100}
