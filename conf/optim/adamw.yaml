kind: adamw
lr: ${tuned_lr.adamw}
