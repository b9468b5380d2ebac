# @package _global_
defaults: [/preset/lamps/common, _self_]
