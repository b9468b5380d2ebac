# @package _global_
# The other agents' actions add noise to every return, which a shorter horizon keeps down.
algo: {gamma: 0.95}
