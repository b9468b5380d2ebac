# Every key and its default: docs/reference/config.md. Later entries win, and the command line wins over all.
defaults:
  - _self_
  - env: gym
  - optim: adamw
  - algo: ppo
  - model: mlp
  - optional pairing: ${algo}/${model}
  - logger: wandb
  - optional preset: ${env}/${algo}
  - experiment: null

# A learning rate suits one optimizer only, so algorithms and presets set theirs here, by optimizer.
# optim.lr takes the chosen optimizer's entry.
tuned_lr: {}
