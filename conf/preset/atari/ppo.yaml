# @package _global_
# The network of Mnih et al. (2015) is larger: model.channels=[32,64,64] model.hidden_sizes=[512].
total_steps: 10_000_000
algo:
  gamma: 0.99
  rollout_steps: 128
  epochs: 4
  minibatch_size: 256
  clip_range: 0.1
  entropy_coef: 0.01
  normalize_values: false # its rewards are clipped
eval: {deterministic: false} # the likeliest action may never serve the ball
tuned_lr: {adamw: 2.5e-4}
