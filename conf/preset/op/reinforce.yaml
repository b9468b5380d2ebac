# @package _global_
defaults: [/preset/problem/reinforce, /preset/op/common]
