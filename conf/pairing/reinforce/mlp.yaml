# @package _global_
# Long episodes make dozens of unclipped updates on one rollout, which can ruin a good policy.
algo: {target_kl: 0.02}
