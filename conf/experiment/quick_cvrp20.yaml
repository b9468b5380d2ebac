# @package _global_
defaults:
  - override /env: cvrp
  - override /model: graph_attn
  - override /algo: ppo

total_steps: 61_440_000
env: {num_nodes: 20, decode: augment}
eval: {episodes: 64}
