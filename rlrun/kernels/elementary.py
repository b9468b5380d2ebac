"""exp and log in float32. Unlike the C library's, loops over them vectorise. NaN passes through both."""

import math

import numpy as np

from rlrun.kernels.compiler import inlined
from rlrun.kernels.matmul import either

_ZERO = np.float32(0)
_HALF = np.float32(0.5)
_ONE = np.float32(1)
_LOG_TWO = np.float32(math.log(2))
_PER_LOG_TWO = np.float32(1 / math.log(2))
_UNDERFLOW = np.float32(-87)
_E2, _E3, _E4, _E5, _E6, _E7 = (np.float32(1 / math.factorial(n)) for n in range(2, 8))
_L1, _L3, _L5, _L7, _L9 = (np.float32(2 / n) for n in range(1, 10, 2))
_FRACTION_BITS = 23
_BIAS = 127
_ROOT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))


@inlined
def exp(x: float) -> float:
    """For x up to 88: 2 ** k times the Taylor series at x - k log 2. A result that would be subnormal is 0."""
    k = np.floor(either(x > _UNDERFLOW, x, _UNDERFLOW) * _PER_LOG_TWO + _HALF)
    r = x - k * _LOG_TWO
    series = _ONE + r * (_ONE + r * (_E2 + r * (_E3 + r * (_E4 + r * (_E5 + r * (_E6 + r * _E7))))))
    power = np.int32((np.int32(k) + _BIAS) << _FRACTION_BITS).view(np.float32)
    return either(x < _UNDERFLOW, _ZERO, series * power)


@inlined
def log(x: float) -> float:
    """For a positive, normal, finite x = 2 ** k × m with m near 1: k log 2 + 2 artanh((m - 1) / (m + 1))."""
    bits = np.float32(x).view(np.int32)
    k = np.int32(bits - _ROOT_HALF_BITS) >> _FRACTION_BITS
    m = np.int32(bits - (k << _FRACTION_BITS)).view(np.float32)
    s = (m - _ONE) / (m + _ONE)
    t = s * s
    series = s * (_L1 + t * (_L3 + t * (_L5 + t * (_L7 + t * _L9))))
    return either(x == x, np.float32(np.int32(k)) * _LOG_TWO + series, x)
