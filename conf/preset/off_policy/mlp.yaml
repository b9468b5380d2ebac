# Q-values grow to the size of returns, which tanh units reach only slowly.
activation: relu
