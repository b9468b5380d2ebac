kind: tensorboard
tensorboard: true
