# @package _global_
defaults:
  - _self_
  - optional /pairing/reinforce@_global_: ${model}

algo:
  rollout_steps: 32
  whole_episodes: true
  baseline: moving_average
  normalize_advantages: true
tuned_lr: {adamw: 3e-3, lion: 1e-3, hybrid: 3e-3}
