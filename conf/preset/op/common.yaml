# @package _global_
# A route that must begin at a random node is mostly a bad one, so the first choice is learned.
env: {forced_starts: false, num_starts: 16}
# Without it the policy soon stops trying other routes.
algo: {entropy_coef: 0.15}
eval: {episodes: 32}
