# @package _global_
defaults: [/preset/hopper/ppo]
