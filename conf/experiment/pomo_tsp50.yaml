# @package _global_
defaults:
  - pomo_tsp20
  - _self_

total_steps: 127_500_000_000  # 51 million instances
env: {num_nodes: 50}
