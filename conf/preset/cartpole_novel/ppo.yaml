# @package _global_
defaults:
  - optional /preset/memory/small@_global_.model: ${model}
  - _self_
total_steps: 100_000
algo: {rollout_steps: 32, minibatch_size: 256, epochs: 10, gamma: 0.98, gae_lambda: 0.8}
tuned_lr: {adamw: 2e-3}
