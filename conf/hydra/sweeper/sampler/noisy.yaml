_target_: rlrun.sweep.sampler.NoisySampler
seed: 0
