defaults:
  - optional /preset/problem/model@_global_.model: ${model}
  - _self_

kind: problem
num_envs: 32
