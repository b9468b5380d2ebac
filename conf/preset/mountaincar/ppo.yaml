# @package _global_
total_steps: 1_000_000
env: {num_envs: 16}
model: {normalize_obs: true}
algo: {rollout_steps: 16, minibatch_size: 64, epochs: 4, gae_lambda: 0.98, normalize_returns: true}
tuned_lr: {adamw: 5e-4}
