betas: [0.0, 0.99]
lion_betas: [0.0, 0.99]
