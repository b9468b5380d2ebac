# @package _global_
defaults: [/preset/portfolio/common, _self_]
algo: {rollout_steps: 128, minibatch_size: 512, epochs: 3, normalize_values: false, noise_beta: 0}
tuned_lr: {adamw: 1e-3, lion: 3e-4, hybrid: 1e-3}
