# @package _global_
# Frames look much alike at first, so a CNN learns to drop a choice for all of them before it can tell them apart.
# A dropped choice gets no gradient, and only an entropy bonus brings it back. Standardised advantages give that
# bonus the same weight at any scale of rewards.
algo: {minibatch_size: null, entropy_coef: 0.1}
tuned_lr: {adamw: 1e-3, lion: 2e-4, hybrid: 5e-4}
