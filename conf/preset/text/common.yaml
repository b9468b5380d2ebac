# @package _global_
defaults:
  # Without momentum: in a cyclic game it makes the policy spiral away from the equilibrium.
  - optional /preset/preference/optim@_global_.optim: ${optim}
  - _self_
total_steps: 480
optim: {max_grad_norm: 1.0, decay_start: 0.5}
tuned_lr: {adamw: 4e-3, lion: 2e-3, hybrid: 4e-3}
trainer: {log_every: 1}
