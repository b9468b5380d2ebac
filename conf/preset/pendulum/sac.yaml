# @package _global_
total_steps: 20_000
env: {num_envs: 2}
algo: {rollout_steps: 8, updates_per_step: 0.5, minibatch_size: 128, learning_starts: 200, gamma: 0.98, tau: 0.02}
optim: {schedule: linear, decay_start: 0.5}
tuned_lr: {adamw: 4e-3, lion: 8e-4, hybrid: 4e-3}
