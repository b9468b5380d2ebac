# @package _global_
defaults: [/preset/text/common, _self_]
