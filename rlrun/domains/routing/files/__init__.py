"""Readers and writers of routing files. Nothing here imports torch."""
