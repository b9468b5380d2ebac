# @package _global_
algo:
  kind: custom
tuned_lr: {adamw: 5e-4, lion: 1e-4, hybrid: 5e-4}
