"""A controller and one trading agent per asset, on generated or real prices."""
