# @package _global_
defaults: [/preset/problem/common, _self_]
algo: {baseline: critic}
