id: CartPole-v1
vectorization: compiled
