kind: problem
num_envs: 32
