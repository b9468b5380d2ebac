memory: lstm
memory_size: 32
hidden_sizes: [64]
activation: relu
