# @package _global_
total_steps: 500_000
env: {num_envs: 16}
algo: {rollout_steps: 8}
tuned_lr: {adamw: 1e-3}
