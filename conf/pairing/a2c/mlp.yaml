# @package _global_
defaults:
  - optional /preset/no_momentum@_global_.optim: ${optim}
