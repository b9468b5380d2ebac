kind: gym
id: MiniGrid-Empty-Random-5x5-v0
wrappers: ["rlrun.domains.minigrid.features:MiniGridFeatures"]
