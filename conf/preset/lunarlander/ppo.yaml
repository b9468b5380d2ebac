# @package _global_
total_steps: 1_000_000
env: {num_envs: 16}
algo: {rollout_steps: 1024, minibatch_size: 64, epochs: 4, gamma: 0.999, gae_lambda: 0.98, entropy_coef: 0.01}
tuned_lr: {adamw: 3e-4}
