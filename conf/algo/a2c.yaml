# @package _global_
algo:
  rollout_steps: 8
  gae_lambda: 1.0
  baseline: critic
  normalize_advantages: true
  normalize_values: true
tuned_lr: {adamw: 1e-3, lion: 2e-4, hybrid: 1e-3}
