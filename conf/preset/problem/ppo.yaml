# @package _global_
defaults: [/preset/problem/common, _self_]
env: {num_envs: 64}
algo: {baseline: starts_mean}
