# @package _global_
defaults: [/preset/halfcheetah/ppo]
