# @package _global_
algo: {entropy_coef: 0.01}
tuned_lr: {adamw: 1e-3, lion: 2e-4, hybrid: 5e-4}
