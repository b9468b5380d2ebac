# @package _global_
total_steps: 200_000
env: {num_envs: 16}
algo: {rollout_steps: 16, minibatch_size: null, baseline: moving_average}
tuned_lr: {adamw: 2e-3, lion: 4e-4, hybrid: 2e-3}
