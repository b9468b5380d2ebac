# @package _global_
# The policy amplifies small differences between observations, so higher rates and smaller minibatches overshoot.
defaults:
  - optional /preset/memory@_global_.model: ${model}
  - _self_
total_steps: 100_000
algo:
  rollout_steps: 256
  minibatch_size: 256
  epochs: 12
  gamma: 0.92
  gae_lambda: 0.9
  entropy_coef: 0.01
optim: {decay_start: 0.5}
tuned_lr: {adamw: 1e-3}
