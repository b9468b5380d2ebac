kind: problem
id: rlrun.domains.routing.orienteering:Orienteering
num_nodes: 20
decode: augment
