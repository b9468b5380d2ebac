kind: problem
id: rlrun.envs.routing.orienteering:Orienteering
num_nodes: 20
decode: augment
