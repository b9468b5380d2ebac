# @package _global_
defaults: [/preset/portfolio/common, _self_]
algo: {rollout_steps: 16, gae_lambda: 0.5, normalize_values: false}
