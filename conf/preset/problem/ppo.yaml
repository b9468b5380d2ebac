# @package _global_
defaults: [/preset/problem/common, _self_]
# New instances cost less than a second pass over old ones, so each rollout makes one pass of small updates.
total_steps: 12_288_000
env: {num_envs: 128, num_starts: 8}
algo: {baseline: starts_mean, minibatch_size: 16}
optim: {warmup_iterations: 10}
