# @package _global_
defaults:
  - override /env@_global_.env: preference

algo:
  kind: nash_md
  baseline: none
  mixture: 0.125
  kl_coef: 0.05
  reference: uniform
tuned_lr: {adamw: 3e-3, lion: 3e-3, hybrid: 3e-3}
