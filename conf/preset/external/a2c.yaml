# @package _global_
defaults: [/preset/external/reinforce, _self_]
