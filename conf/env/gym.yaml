kind: gym
id: CartPole-v1
