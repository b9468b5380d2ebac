kind: custom
lr: 1e-3
