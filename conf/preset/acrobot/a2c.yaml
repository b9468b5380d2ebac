# @package _global_
total_steps: 500_000
env: {num_envs: 16}
model: {normalize_obs: true}
algo: {rollout_steps: 8, normalize_returns: true}
tuned_lr: {adamw: 1e-3}
