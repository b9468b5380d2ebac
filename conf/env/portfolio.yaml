kind: portfolio
