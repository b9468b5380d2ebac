# @package _global_
# Nothing is known of the program's rewards, so their scale is taken out.
algo: {normalize_advantages: true, entropy_coef: 0.01}
tuned_lr: {adamw: 1e-3, lion: 2e-4, hybrid: 5e-4}
