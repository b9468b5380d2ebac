"""A helper that own.py imports, and that format 2 did not record."""


def third(reading):
    return int(3 * reading)
