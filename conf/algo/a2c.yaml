# @package _global_
defaults:
  - _self_
  - optional /pairing/a2c@_global_: ${model}

algo:
  rollout_steps: 8
  gae_lambda: 1.0
  baseline: critic
  normalize_advantages: true
  normalize_values: true
tuned_lr: {adamw: 1e-3, lion: 2e-4, hybrid: 1e-3}
