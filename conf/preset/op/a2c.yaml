# @package _global_
defaults: [/preset/problem/a2c, /preset/op/common, _self_]
algo: {normalize_values: false}
