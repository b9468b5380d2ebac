# @package _global_
defaults:
  - optional /preset/memory@_global_.model: ${model}
  - _self_
total_steps: 100_000
env: {num_envs: 4}
algo:
  rollout_steps: 256
  minibatch_size: 128
  epochs: 10
  gamma: 0.95
  gae_lambda: 0.8
  entropy_coef: 0.01
  normalize_returns: true
tuned_lr: {adamw: 1e-3}
