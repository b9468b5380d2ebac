# @package _global_
total_steps: 100_000
env: {num_envs: 4}
algo: {rollout_steps: 512, minibatch_size: 64, gamma: 0.9, normalize_returns: true}
tuned_lr: {adamw: 1e-3}
