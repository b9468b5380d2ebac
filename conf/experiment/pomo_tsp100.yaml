# @package _global_
defaults:
  - pomo_tsp20
  - _self_

total_steps: 510_000_000_000  # 51 million instances
env: {num_nodes: 100}
