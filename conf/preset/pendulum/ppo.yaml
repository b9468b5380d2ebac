# @package _global_
total_steps: 100_000
env: {num_envs: 4}
algo: {rollout_steps: 256, minibatch_size: 128, epochs: 15, gamma: 0.95, gae_lambda: 0.8, normalize_returns: true}
tuned_lr: {adamw: 2e-3}
