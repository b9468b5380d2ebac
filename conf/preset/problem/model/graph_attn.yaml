# An instance is encoded once for all of its decisions, so a larger encoder costs little, and the pointer most.
embed_dim: 64
num_layers: 3
compare_nodes: false
