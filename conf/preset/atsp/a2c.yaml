# @package _global_
defaults: [/preset/problem/a2c, _self_]
algo: {normalize_values: false}
