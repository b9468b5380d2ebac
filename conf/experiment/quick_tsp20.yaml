# @package _global_
defaults:
  - override /env: tsp
  - override /model: graph_attn
  - override /algo: ppo

total_steps: 15_360_000
env: {num_nodes: 20, decode: augment}
eval: {episodes: 64}
