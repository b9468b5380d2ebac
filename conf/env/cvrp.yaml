kind: problem
id: rlrun.envs.routing.cvrp:CVRP
num_nodes: 20
