id: Pendulum-v1
vectorization: compiled
