kind: gym
id: rlrun.envs.lamps:Lamps
