kind: pettingzoo
