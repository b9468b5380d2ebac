"""The envs of ale-py: quicker ways to the same frames, and its own vector env."""
