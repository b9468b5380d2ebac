# @package _global_
# CleanRL's settings. With a smaller first deviation the policy settles early for diving forwards.
total_steps: 1_000_000
env: {num_envs: 4}
model: {normalize_obs: true}
algo: {rollout_steps: 512, minibatch_size: 64, normalize_returns: true}
tuned_lr: {adamw: 3e-4}
