defaults:
  - optional /preset/routing/model@_global_.model: ${model}
  - _self_

kind: problem
id: rlrun.envs.routing.tsp:TSP
num_nodes: 20
