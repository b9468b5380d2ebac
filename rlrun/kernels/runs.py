"""Arithmetic on short runs of floats. numba's own loops take longer to start than such a run lasts."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rlrun.kernels.compiler import inlined
from rlrun.kernels.matmul import Pointer

_LANES = 16


def _elementwise(formula: Callable[[Any, Any, Any], Any]) -> Any:
    """A function of pointers, `(target, one, other, count)`. The target may be either of the others."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        *pointers, count = args
        whole = builder.and_(count, count.type(-_LANES))
        for start, stop, lanes in ((count.type(0), whole, _LANES), (whole, count, 1)):
            vector = ir.VectorType(ir.FloatType(), lanes)
            with cgutils.for_range_slice(builder, start, stop, count.type(lanes)) as (index, _):
                target, *given = (builder.bitcast(builder.gep(one, [index]), vector.as_pointer()) for one in pointers)
                builder.store(formula(builder, *(builder.load(one, align=4, typ=vector) for one in given)), target, 4)

    @intrinsic
    def run(typing_context: Any, target: Any, one: Any, other: Any, count: Any) -> Any:
        return types.void(target, one, other, types.intp), generate

    return run


def _where_positive(builder: Any, gate: Any, values: Any) -> Any:
    """A NaN in `gate` lets the value pass, as torch's ReLU does."""
    return builder.select(builder.fcmp_ordered("<=", gate, gate.type(None)), gate.type(None), values)


add = _elementwise(lambda builder, one, other: builder.fadd(one, other))
subtract = _elementwise(lambda builder, one, other: builder.fsub(one, other))
where_positive = _elementwise(_where_positive)
_first = _elementwise(lambda builder, one, other: one)
_zero = _elementwise(lambda builder, one, other: one.type(None))


@inlined
def copy(target: Pointer, source: Pointer, count: int) -> None:
    _first(target, source, source, count)


@inlined
def clear(target: Pointer, count: int) -> None:
    _zero(target, target, target, count)
