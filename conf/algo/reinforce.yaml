# @package _global_
algo:
  rollout_steps: 32
  whole_episodes: true
  minibatch_size: 256 # long episodes would otherwise leave a run few updates
  baseline: linear
  normalize_advantages: true
tuned_lr: {adamw: 1.5e-3, lion: 5e-4, hybrid: 1.5e-3}
