# @package _global_
# Near CleanRL's settings, with the smaller first deviation that Andrychowicz et al. (2021) advise.
total_steps: 1_000_000
env: {num_envs: 8}
model: {normalize_obs: true, init_log_std: -0.7}
algo: {rollout_steps: 256, minibatch_size: 128, normalize_returns: true}
tuned_lr: {adamw: 4e-4}
