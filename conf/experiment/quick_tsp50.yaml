# @package _global_
defaults:
  - override /env: tsp
  - override /model: graph_attn
  - override /algo: ppo

total_steps: 28_800_000
env: {num_nodes: 50, num_envs: 64, decode: augment}
eval: {episodes: 16}
