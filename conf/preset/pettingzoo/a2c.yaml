# @package _global_
defaults: [/preset/pettingzoo/common, _self_]
algo: {rollout_steps: 16, gae_lambda: 0.8}
tuned_lr: {adamw: 2e-3, lion: 3e-4, hybrid: 2e-3}
