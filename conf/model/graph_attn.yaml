defaults:
  - override /env@_global_.env: tsp

kind: graph_attn
