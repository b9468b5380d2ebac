# @package _global_
defaults:
  - optional /preset/off_policy@_global_.model: ${model}
  - _self_
env: {num_envs: 1}
algo:
  kind: dqn
  rollout_steps: 16
  minibatch_size: 64
  updates_per_step: 0.25
optim: {max_grad_norm: 10}
tuned_lr: {adamw: 2e-3, lion: 4e-4, hybrid: 2e-3}
