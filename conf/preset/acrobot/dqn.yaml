# @package _global_
total_steps: 100_000
env: {num_envs: 4}
algo: {epsilon_steps: 4_000}
