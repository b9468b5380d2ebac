kind: rllib
