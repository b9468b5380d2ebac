# @package _global_
defaults: [/preset/text/reinforce, _self_]
algo: {epochs: 2}
