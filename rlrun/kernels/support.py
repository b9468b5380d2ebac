"""Whether this release of numba can compile the kernels, which lean on internals that it may drop."""

import functools
import importlib.util
import sys
from types import ModuleType

_BLAS = "scipy.linalg.cython_blas"


@functools.cache
def missing_support() -> str | None:
    """Why the kernels cannot be used, or None. It multiplies two small matrices, which takes every such internal."""
    try:
        _spare_scipy()
        from rlrun.kernels.self_test import product_is_right

        return None if product_is_right() else "a trial product came out wrong"
    except Exception as error:  # A changed internal can raise anything.
        return f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}"


def _spare_scipy() -> None:
    """numba imports SciPy's linear algebra just to learn that it is installed. Code that uses it imports it anew."""
    if _BLAS in sys.modules or not importlib.util.find_spec("numba.np.arraymath"):
        return
    sys.modules[_BLAS] = ModuleType(_BLAS)
    try:
        importlib.import_module("numba.np.arraymath")
    finally:
        del sys.modules[_BLAS]
