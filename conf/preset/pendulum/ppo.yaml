# @package _global_
# With a shorter horizon and no entropy bonus, some seeds end up failing from a few starting angles.
total_steps: 100_000
env: {num_envs: 4}
algo:
  rollout_steps: 256
  minibatch_size: 128
  epochs: 15
  gamma: 0.98
  gae_lambda: 0.8
  entropy_coef: 0.01
  normalize_returns: true
tuned_lr: {adamw: 1e-3}
