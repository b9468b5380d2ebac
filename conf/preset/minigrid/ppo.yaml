# @package _global_
# Standardising makes a rare feature, such as a key in hand, stand out. RL Baselines3 Zoo also normalises here.
total_steps: 100_000
model: {normalize_obs: true}
algo: {normalize_returns: true}
eval: {final_episodes: 100}
tuned_lr: {adamw: 3e-4}
