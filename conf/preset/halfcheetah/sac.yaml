# @package _global_
# The settings of Haarnoja et al. (2018).
defaults:
  - optional /preset/off_policy/wide@_global_.model: ${model}
  - _self_
total_steps: 1_000_000
model: {normalize_obs: false, init_log_std: 0.0}
algo: {buffer_size: 1_000_000, learning_starts: 10_000, normalize_returns: false, temperature: 1.0, tau: 0.005}
optim: {schedule: constant}
tuned_lr: {adamw: 3e-4, lion: 6e-5, hybrid: 3e-4}
