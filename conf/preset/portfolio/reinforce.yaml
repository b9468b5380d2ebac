# @package _global_
defaults: [/preset/portfolio/common, _self_]
algo: {minibatch_size: null, baseline: moving_average}
tuned_lr: {adamw: 2e-3, lion: 5e-4, hybrid: 2e-3}
