# @package _global_
defaults: [/preset/lamps/common, _self_]
algo: {epochs: 1, minibatch_size: 128}
