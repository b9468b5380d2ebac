kind: problem
id: rlrun.envs.routing.tsp:TSP
num_nodes: 20
