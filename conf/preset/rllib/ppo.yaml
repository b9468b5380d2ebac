# @package _global_
defaults: [/preset/pettingzoo/ppo]
