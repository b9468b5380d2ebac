kind: wandb
wandb: true
