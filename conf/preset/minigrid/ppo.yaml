# @package _global_
total_steps: 100_000
eval: {final_episodes: 100}
tuned_lr: {adamw: 3e-4}
