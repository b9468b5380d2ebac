defaults:
  - override /env@_global_.env: tsp

kind: graph_attn
embed_dim: 64
num_layers: 3
num_heads: 4
