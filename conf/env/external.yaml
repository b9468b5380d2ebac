kind: external
