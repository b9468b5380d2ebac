"""The smallest kernel that uses all that the others need of numba and LLVM."""

import numba
import numpy as np

from rlrun.kernels.compiler import build
from rlrun.kernels.matmul import at, matmul


def _add_product(c: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    m, k = a.shape
    n = b.shape[1]
    matmul(at(c, 0), at(c, 0), n, at(a, 0), k, 1, at(b, 0), m, n, k)


def product_is_right() -> bool:
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    b = np.arange(15, dtype=np.float32).reshape(3, 5)
    c = np.zeros((2, 5), np.float32)
    build(_add_product, (numba.float32[:, ::1],) * 3, (), allocates=False)(c, a, b)
    return np.array_equal(c, a @ b)
