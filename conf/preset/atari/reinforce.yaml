# @package _global_
algo: {max_episode_steps: 27_001}
eval: {deterministic: false}
