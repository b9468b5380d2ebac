# @package _global_
total_steps: 200_000
env: {num_envs: 16}
# A choice affects only its own frame's reward. With less entropy, lamps settle on a few spots for good.
algo: {gamma: 0.0, rollout_steps: 16, entropy_coef: 0.12}
eval: {final_episodes: 200}
tuned_lr: {adamw: 1e-3, lion: 2e-4, hybrid: 5e-4}
