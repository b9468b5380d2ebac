hidden_sizes: [256, 256]
