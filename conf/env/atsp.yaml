kind: problem
id: rlrun.envs.routing.atsp:ATSP
num_nodes: 20
decode: multistart
