# @package _global_
defaults: [/preset/problem/ppo, /preset/op/common, _self_]
total_steps: 5_120_000
env: {num_envs: 64}
tuned_lr: {adamw: 1.5e-3}
