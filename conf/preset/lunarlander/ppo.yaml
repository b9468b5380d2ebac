# @package _global_
total_steps: 1_000_000
env: {num_envs: 16}
model: {normalize_obs: true}
algo:
  rollout_steps: 256
  minibatch_size: 256
  epochs: 8
  gamma: 0.999
  gae_lambda: 0.98
  entropy_coef: 0.005
  normalize_returns: true
tuned_lr: {adamw: 1e-3}
