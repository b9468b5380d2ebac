# @package _global_
defaults: [/preset/text/common, _self_]
# Nash-MD's keys, with the reference alone as the opponent.
algo: {kind: nash_md, mixture: 1.0, baseline: none, minibatch_size: null, normalize_advantages: false}
