"""Whether this release of numba can compile the kernels, which lean on internals that it may drop."""

import functools


@functools.cache
def missing_support() -> str | None:
    """Why the kernels cannot be used, or None. It multiplies two small matrices, which takes every such internal."""
    try:
        from rlrun.kernels.matmul import product_is_right

        return None if product_is_right() else "a trial product came out wrong"
    except Exception as error:  # A changed internal can raise anything.
        return f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}"
