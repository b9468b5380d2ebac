# @package _global_
total_steps: 200_000
env: {num_envs: 16}
algo: {rollout_steps: 8, gamma: 0.95, gae_lambda: 0.9, entropy_coef: 0.0}
tuned_lr: {adamw: 2e-3, lion: 4e-4, hybrid: 2e-3}
