"""Envs written as two small functions, which numba can compile, and the five that rlrun ships."""
