# @package _global_
# The long horizon teaches it to keep the cart from drifting off the track.
total_steps: 50_000
env: {num_envs: 4}
algo:
  gamma: 0.995
  n_steps: 12
  minibatch_size: 128
  updates_per_step: 0.2
  target_every: 100
  epsilon_steps: 8_000
  epsilon_end: 0.1
tuned_lr: {adamw: 3e-3, lion: 6e-4, hybrid: 3e-3}
