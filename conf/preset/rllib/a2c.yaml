# @package _global_
defaults: [/preset/pettingzoo/a2c]
