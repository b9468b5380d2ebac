memory: lstm
normalize_obs: true
