kind: mlp
hidden_sizes: [64, 64]
