# @package _global_
total_steps: 10_000_000
env: {num_envs: 16}
algo: {rollout_steps: 5, entropy_coef: 0.01, normalize_advantages: false, normalize_values: false}
eval: {deterministic: false}
tuned_lr: {adamw: 7e-4}
