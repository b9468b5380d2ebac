id: Acrobot-v1
vectorization: compiled
