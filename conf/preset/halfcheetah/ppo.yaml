# @package _global_
total_steps: 1_000_000
