# @package _global_
# A short horizon widens the gaps between the actions' values, without which it can stay at rest.
total_steps: 100_000
env: {num_envs: 4}
algo: {gamma: 0.98, minibatch_size: 128, target_every: 50, epsilon_steps: 4_000, epsilon_end: 0.1}
tuned_lr: {adamw: 3e-3, lion: 6e-4, hybrid: 3e-3}
