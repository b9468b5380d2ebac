# @package _global_
defaults: [/preset/problem/ppo, _self_]
total_steps: 1_024_000
eval: {episodes: 64}
tuned_lr: {adamw: 1.5e-3}
