# @package _global_
defaults: [/preset/pettingzoo/reinforce]
