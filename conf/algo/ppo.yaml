# @package _global_
algo:
  gamma: null
  rollout_steps: null
  noise_beta: null
  entropy_coef: null
  minibatch_size: 128
  epochs: 10
  gae_lambda: 0.95
  clip_range: 0.2
  baseline: critic
  normalize_advantages: true
  normalize_values: true
tuned_lr: {adamw: 5e-4, lion: 1e-4, hybrid: 5e-4}
