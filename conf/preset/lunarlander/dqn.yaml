# @package _global_
total_steps: 100_000
env: {num_envs: 4}
model: {normalize_obs: true}
algo: {gamma: 0.995, n_steps: 10, minibatch_size: 128, buffer_size: 50_000, target_every: 100, epsilon_steps: 8_000}
tuned_lr: {adamw: 2e-3, lion: 4e-4, hybrid: 2e-3}
