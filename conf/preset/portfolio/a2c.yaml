# @package _global_
defaults: [/preset/portfolio/common, _self_]
total_steps: 100_000
env: {num_envs: 16}
algo: {rollout_steps: 16}
