name: optuna
best_params:
  optim.lr: 0.005939321535345923
best_value: 9.333333333333334
best_run: '0'
