"""Where the copies of an env run, and how they are stepped: in this process, in workers, or as one vector env."""
