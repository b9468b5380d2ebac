# @package _global_
defaults:
  - optional /preset/preference/model@_global_.model: ${model}
  # Without momentum: in a cyclic game it makes the policy spiral away from the equilibrium.
  - optional /preset/preference/optim@_global_.optim: ${optim}
  - _self_
total_steps: 25_000_000
algo: {rollout_steps: 2048}
optim: {max_grad_norm: null, schedule: cosine}
