# @package _global_
defaults: [/preset/problem/reinforce]
