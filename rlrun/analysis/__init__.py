"""Comparing saved runs: grouping, statistics, tables and plots. Nothing here imports torch."""
