# @package _global_
total_steps: 50_000
env: {num_envs: 16}
# A decision mostly shapes the next day alone, and daily returns are far smaller than a critic's first errors.
algo: {gamma: 0.5, normalize_returns: true}
# The env scales its own observations.
model: {init_log_std: -0.7, normalize_obs: false}
