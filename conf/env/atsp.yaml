kind: problem
id: rlrun.domains.routing.atsp:ATSP
num_nodes: 20
decode: multistart
