kind: text
num_envs: 4
