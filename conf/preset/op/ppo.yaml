# @package _global_
defaults: [/preset/problem/ppo, _self_]
total_steps: 12_288_000
eval: {episodes: 32}
