kind: lion
lr: ${tuned_lr.lion}
betas: [0.9, 0.99]
