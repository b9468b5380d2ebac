# rlrun study examples/study.yaml
methods:
  PPO: {algo: ppo}
  A2C: {algo: a2c}
envs:
  CartPole: {env.id: CartPole-v1, total_steps: 50000}
  Acrobot: {env.id: Acrobot-v1, total_steps: 100000}
  Pendulum: {env.id: Pendulum-v1, total_steps: 100000}
seeds: 5
tune: {runs: 10}
settings: {env.vectorization: compiled}
