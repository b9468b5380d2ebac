id: Pendulum-v1
wrappers: [{id: "rlrun.envs.wrappers:KeepElements", kwargs: {indices: [0, 1]}}]
