# @package _global_
# POMO (Kwon et al., 2020): one start from every node.
# Unlike the paper, the loss is averaged over decisions, the query also holds the mean embedding, weight decay is
# decoupled, the rate falls linearly over the last 2%, and one training length serves all sizes.
defaults:
  - override /env: tsp
  - override /model: graph_attn
  - override /algo: reinforce

total_steps: 20_400_000_000  # 51 million instances
env:
  num_nodes: 20
  num_envs: 64
  num_starts: ${env.num_nodes}
  decode: augment
model: {embed_dim: 128, num_layers: 6, num_heads: 8, feedforward_dim: 512, coordinates: 0}
algo: {baseline: starts_mean, minibatch_size: null, normalize_advantages: false}
optim: {schedule: linear, decay_start: 0.98, warmup_iterations: 0, max_grad_norm: null, weight_decay: 1e-6}
tuned_lr: {adamw: 1e-4, lion: 2e-5, hybrid: 1e-4}
