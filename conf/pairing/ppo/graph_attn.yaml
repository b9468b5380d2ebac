# @package _global_
# An update on a graph costs far more than a step, and acting costs little more for 16 copies than for one.
total_steps: 200_000
env: {num_envs: 16}
algo:
  rollout_steps: 32
  minibatch_size: 128
  epochs: 2
  # The critic shares the encoder, and over a longer horizon its errors mislead the policy.
  gamma: 0.95
  gae_lambda: 0.9
  entropy_coef: 0.0
tuned_lr: {adamw: 2e-3, lion: 4e-4, hybrid: 2e-3}
