# @package _global_
# Near CleanRL's settings, with the smaller first deviation that Andrychowicz et al. (2021) advise.
total_steps: 1_000_000
model: {init_log_std: -0.7}
algo: {gamma: 0.99, rollout_steps: 256, normalize_returns: true, normalize_values: false}
tuned_lr: {adamw: 4e-4}
