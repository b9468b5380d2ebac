# @package _global_
defaults:
  - optional /preset/off_policy@_global_.model: ${model}
  - _self_
total_steps: 100_000
env: {num_envs: 1}
algo:
  kind: sac
  rollout_steps: 1
  buffer_size: 300_000
optim: {decay_start: 0.5, max_grad_norm: null}
tuned_lr: {adamw: 1e-3, lion: 2e-4, hybrid: 1e-3}
