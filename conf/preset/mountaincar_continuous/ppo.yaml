# @package _global_
# Pushing costs reward, so the policy must find the goal before it learns to stand still.
total_steps: 300_000
env: {num_envs: 16}
model: {normalize_obs: true, init_log_std: 0.5}
algo: {rollout_steps: 512, minibatch_size: 256, epochs: 10, gamma: 0.995, gae_lambda: 0.98, normalize_returns: true}
tuned_lr: {adamw: 1e-3}
