"""Sums over short runs of flat float32 arrays. numba's own loops take longer to start than such a run lasts."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from rlrun.kernels.compiler import inlined

BLOCK = 32
_VECTOR = ir.VectorType(ir.FloatType(), BLOCK)
_FLAGS = ("contract", "reassoc")


def _block(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), _VECTOR.as_pointer())


@intrinsic
def _add_block(_: Any, target: Any, at: Any, source: Any, start: Any, scale: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        into, given = _block(context, builder, target, *values[:2]), _block(context, builder, source, *values[2:4])
        first = builder.insert_element(_VECTOR(None), values[4], ir.IntType(32)(0))
        scales = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), BLOCK)(None))
        product = builder.fmul(scales, builder.load(given, align=4), flags=_FLAGS)
        builder.store(builder.fadd(builder.load(into, align=4), product, flags=_FLAGS), into, align=4)
        return context.get_dummy_value()

    return numba.void(target, numba.int64, source, numba.int64, numba.float32), emit


@intrinsic
def _dot_blocks(_: Any, one: Any, at: Any, other: Any, start: Any, blocks: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pair = _block(context, builder, one, *values[:2]), _block(context, builder, other, *values[2:4])
        lanes = cgutils.alloca_once_value(builder, _VECTOR(None))
        with cgutils.for_range(builder, values[4]) as loop:
            factors = [builder.load(builder.gep(first, [loop.index]), align=4) for first in pair]
            builder.store(builder.fadd(builder.load(lanes), builder.fmul(*factors, flags=_FLAGS), flags=_FLAGS), lanes)
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        total = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{BLOCK}f32")
        return builder.call(total, [ir.FloatType()(0), builder.load(lanes)], fastmath=_FLAGS)

    return numba.float32(one, numba.int64, other, numba.int64, numba.int64), emit


@inlined
def add(target: np.ndarray, at: int, source: np.ndarray, start: int, scale: Any, count: int) -> None:
    """`target[at : at + count] += scale * source[start : start + count]`"""
    step = 0
    while step + BLOCK <= count:
        _add_block(target, at + step, source, start + step, scale)
        step += BLOCK
    while step < count:
        target[np.uint64(at + step)] += scale * source[np.uint64(start + step)]
        step += 1


@inlined
def dot(one: np.ndarray, at: int, other: np.ndarray, start: int, count: int) -> Any:
    blocks = count // BLOCK
    total = _dot_blocks(one, at, other, start, blocks)
    for step in range(blocks * BLOCK, count):
        total += one[np.uint64(at + step)] * other[np.uint64(start + step)]
    return total
