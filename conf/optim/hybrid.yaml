kind: hybrid
lr: ${tuned_lr.hybrid}
