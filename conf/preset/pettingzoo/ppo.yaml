# @package _global_
defaults: [/preset/pettingzoo/common, _self_]
algo: {minibatch_size: 256}
tuned_lr: {adamw: 1e-3, lion: 2e-4, hybrid: 1e-3}
