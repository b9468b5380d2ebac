# @package _global_
defaults: [/preset/pettingzoo/common, _self_]
