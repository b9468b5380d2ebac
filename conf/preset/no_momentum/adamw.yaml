# Much like RMSprop, with which A2C was published. With momentum, the policy overshoots what a short rollout showed.
betas: [0.0, 0.99]
