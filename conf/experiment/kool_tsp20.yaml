# @package _global_
# Kool, van Hoof and Welling (2019): 100 epochs of 1.28 million instances.
# Unlike the paper, it uses instance norm for batch norm, new instances for every t-test, and a loss that is
# averaged over decisions.
defaults:
  - override /env: tsp
  - override /model: graph_attn
  - override /algo: reinforce

total_steps: 2_560_000_000
env: {num_nodes: 20, num_envs: 512, num_starts: 1, decode: greedy}
model: {embed_dim: 128, num_layers: 3, num_heads: 8, feedforward_dim: 512, coordinates: 0}
algo:
  baseline: greedy_rollout
  baseline_every: 2500
  baseline_instances: 10_000
  minibatch_size: null
  normalize_advantages: false
optim: {schedule: constant, warmup_iterations: 0, max_grad_norm: 1.0}
tuned_lr: {adamw: 1e-4, lion: 2e-5, hybrid: 1e-4}
eval: {episodes: 10_000, final_episodes: 10_000}
