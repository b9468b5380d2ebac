# @package _global_
total_steps: 12_288_000
env: {num_envs: 32}
algo:
  gamma: 1.0
  gae_lambda: 1.0
  minibatch_size: 32
  epochs: 1
  entropy_coef: 0.0
  normalize_advantages: true
optim: {schedule: linear, decay_start: 0.5, warmup_iterations: 20, max_grad_norm: 1.0}
tuned_lr: {adamw: 1e-3, lion: 2e-4, hybrid: 1e-3}
