"""A matrix product for small float32 matrices, where a BLAS call is mostly overhead.

Kernels pass matrices as pointers to row-major data. Unlike array slices, pointers need no reference
counts and no checks for negative indices, so their loops vectorise and compile quickly.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rlrun.kernels.compiler import build, cpu_features, shared

Pointer: TypeAlias = Any

# A tile's sums must fit in the vector registers: 512 floats with AVX-512, and about 128 otherwise.
_WIDEST = 64 if "+avx512f" in cpu_features() else 16
LANES = 8
NO_START = -1
_ROWS = 4
_NARROW_ROWS = 8
# Rows of a wide `b` lie so far apart that a strip of it fights for a few of the cache's sets. A copy does not.
_PACKED_ROWS = 6
_PACKED_DEPTH = 256
_PACK_FROM_COLUMNS = 128
_PACK_FROM_ROWS = 32


@intrinsic
def at(typing_context: Any, data: Any, offset: Any) -> Any:
    """A pointer `offset` elements into a contiguous array, or past another pointer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_array = isinstance(data, types.Array)
        start = context.make_array(data)(context, builder, args[0]).data if is_array else args[0]
        return builder.gep(start, [args[1]])

    return types.CPointer(data.dtype)(data, types.intp), generate


@intrinsic
def floats_at(typing_context: Any, address: Any) -> Any:
    """A pointer to the float32 data at an address, which the caller keeps alive."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float32)(types.intp), generate


@intrinsic(prefer_literal=True)
def stack_floats(typing_context: Any, count: Any) -> Any:
    """A pointer to a constant number of floats, which last until the calling kernel returns."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, ir.FloatType(), count.literal_value)

    return types.CPointer(types.float32)(count), generate


@intrinsic
def either(typing_context: Any, condition: Any, first: Any, second: Any) -> Any:
    """`first if condition else second`, without a branch."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*args)

    return first(types.boolean, first, first), generate


def _columns(height: int, width: int, packed: bool = False, tall: int = 0) -> Any:
    """Code for `matmul` on `width` columns at a time, from column `first` for as long as they fit.

    It returns the first column left over. Each tile of [height, width] sums stays in registers, and
    LLVM maps its vectors to whatever the CPU has. If `packed`, each strip of `b` is first copied to the stack.
    Tiles of `tall` rows, if given, take as many rows as leave whole tiles of `height`.
    """
    vector = ir.VectorType(ir.FloatType(), width)
    index = ir.IntType(types.intp.bitwidth)
    lane = ir.IntType(32)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        c, start, start_row, a, a_row, a_column, b, m, n, k, first = args

        def address(matrix: Any, row: Any, stride: Any, column: Any) -> Any:
            element = builder.gep(matrix, [builder.add(builder.mul(row, stride), column)])
            return builder.bitcast(element, vector.as_pointer())

        def load(*place: Any) -> Any:
            return builder.load(address(*place), align=4, typ=vector)

        def broadcast(row: Any, column: Any) -> Any:
            offset = builder.add(builder.mul(row, a_row), builder.mul(column, a_column))
            single = builder.insert_element(vector(None), builder.load(builder.gep(a, [offset])), lane(0))
            return builder.shuffle_vector(single, single, ir.VectorType(lane, width)(None))

        stop = builder.sub(n, builder.srem(builder.sub(n, first), index(width)))
        last = builder.sub(m, index(1))
        strip = cgutils.alloca_once(builder, vector, _PACKED_DEPTH) if packed else None

        def tile(top: Any, column: Any, height: int) -> None:
            # A tile that hangs over the bottom repeats the last row, and stores the same sums twice.
            rows = [builder.add(top, index(i)) for i in range(height)]
            if height != tall:
                rows = [builder.select(builder.icmp_signed("<", row, m), row, last) for row in rows]
            sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
            with builder.if_then(builder.icmp_signed("!=", start_row, index(NO_START))):
                for row, total in zip(rows, sums, strict=True):
                    builder.store(load(start, row, start_row, column), total)
            with cgutils.for_range(builder, k) as inner:
                right = builder.load(builder.gep(strip, [inner.index])) if packed else load(b, inner.index, n, column)
                for row, total in zip(rows, sums, strict=True):
                    product = builder.fmul(broadcast(row, inner.index), right, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
            for row, total in zip(rows, sums, strict=True):
                builder.store(builder.load(total), address(c, row, n, column), align=4)

        with cgutils.for_range_slice(builder, first, stop, index(width)) as (column, _):
            if packed:
                with cgutils.for_range(builder, k) as inner:
                    builder.store(load(b, inner.index, n, column), builder.gep(strip, [inner.index]))
            in_tall = builder.sub(m, builder.srem(m, index(math.lcm(tall, height)))) if tall else index(0)
            if tall:
                with cgutils.for_range_slice(builder, index(0), in_tall, index(tall)) as (top, _):
                    tile(top, column, tall)
            with cgutils.for_range_slice(builder, in_tall, m, index(height)) as (top, _):
                tile(top, column, height)
        return stop

    @intrinsic
    def columns(typing_context: Any, operands: Any, first: Any) -> Any:
        def unpack(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return generate(context, builder, signature, [*cgutils.unpack_tuple(builder, args[0]), args[1]])

        return types.intp(operands, types.intp), unpack

    return columns


@intrinsic
def dot_rows(typing_context: Any, c: Any, start: Any, a: Any, b: Any, m: Any, n: Any, k: Any) -> Any:
    """c [m, n] = start [n] + a [m, k] @ b [n, k] transposed, where k is a multiple of LANES.

    Its vectors run along k, so it suits a product whose n is too small to fill one.
    """
    vector = ir.VectorType(ir.FloatType(), LANES)
    index = ir.IntType(types.intp.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        c, start, a, b, m, n, k = args

        def element(matrix: Any, row: Any, stride: Any, column: Any) -> Any:
            return builder.gep(matrix, [builder.add(builder.mul(row, stride), column)])

        def load(*place: Any) -> Any:
            return builder.load(builder.bitcast(element(*place), vector.as_pointer()), align=4, typ=vector)

        last = builder.sub(m, index(1))
        with (
            cgutils.for_range_slice(builder, index(0), m, index(LANES)) as (top, _),
            cgutils.for_range(builder, n) as j,
        ):
            rows = [builder.add(top, index(i)) for i in range(LANES)]
            rows = [builder.select(builder.icmp_signed("<", row, m), row, last) for row in rows]
            sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
            with cgutils.for_range_slice(builder, index(0), k, index(LANES)) as (column, _):
                right = load(b, j.index, k, column)
                for row, total in zip(rows, sums, strict=True):
                    product = builder.fmul(load(a, row, k, column), right, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
            first = builder.load(builder.gep(start, [j.index]))
            totals = [builder.load(total) for total in sums]
            while len(totals) > 1:  # until lane i holds the whole sum of row i
                totals = [
                    builder.fadd(*_unzipped(builder, *pair)) for pair in zip(totals[::2], totals[1::2], strict=True)
                ]
            for i, row in enumerate(rows):
                total = builder.extract_element(totals[0], ir.IntType(32)(i))
                builder.store(builder.fadd(first, total), element(c, row, n, j.index))

    return types.void(c, start, a, b, types.intp, types.intp, types.intp), generate


def _unzipped(builder: Any, first: Any, second: Any) -> list[Any]:
    """The even lanes of two vectors, and their odd ones."""
    picks = (ir.VectorType(ir.IntType(32), LANES)(list(range(i, 2 * LANES, 2))) for i in (0, 1))
    return [builder.shuffle_vector(first, second, pick) for pick in picks]


@intrinsic
def transpose_tile(typing_context: Any, target: Any, target_row: Any, source: Any, source_row: Any) -> Any:
    """A square of LANES × LANES, between matrices with the given strides."""
    vector = ir.VectorType(ir.FloatType(), LANES)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def row(matrix: Any, stride: Any, i: int) -> Any:
            return builder.bitcast(builder.gep(matrix, [builder.mul(stride, stride.type(i))]), vector.as_pointer())

        rows = [builder.load(row(args[2], args[3], i), align=4, typ=vector) for i in range(LANES)]
        for _ in range(LANES.bit_length() - 1):
            halves = [_unzipped(builder, *pair) for pair in zip(rows[::2], rows[1::2], strict=True)]
            rows = [pair[parity] for parity in (0, 1) for pair in halves]
        for i, values in enumerate(rows):
            builder.store(values, row(args[0], args[1], i), align=4)

    return types.void(target, types.intp, source, types.intp), generate


_packed = _columns(_PACKED_ROWS, _WIDEST, packed=True)
_widest = _columns(_ROWS, _WIDEST, tall=_PACKED_ROWS)
_single_row = _columns(1, 64)
_sixteen = _columns(_NARROW_ROWS if _WIDEST > 16 else _ROWS, 16)
_eight, _four, _two, _one = (_columns(_NARROW_ROWS, width) for width in (8, 4, 2, 1))


def _matmul(
    c: Pointer,
    start: Pointer,
    start_row: int,
    a: Pointer,
    a_row: int,
    a_column: int,
    b: Pointer,
    m: int,
    n: int,
    k: int,
) -> None:
    """c [m, n] = start + a [m, k] @ b [k, n].

    `start_row`, `a_row` and `a_column` are strides. So `start` can be a bias (stride 0) or c itself
    (stride n), and `a` can be read transposed. With NO_START for `start_row`, `start` is left out.
    """
    operands = (c, start, start_row, a, a_row, a_column, b, m, n, k)
    worth_packing = n >= _PACK_FROM_COLUMNS and m >= _PACK_FROM_ROWS and k <= _PACKED_DEPTH
    column = _single_row(operands, 0) if m == 1 else 0
    column = _packed(operands, column) if worth_packing else _widest(operands, column)
    column = _sixteen(operands, column)
    column = _eight(operands, column)
    column = _four(operands, column)
    column = _two(operands, column)
    _one(operands, column)


_FLOATS = types.CPointer(types.float32)
_SIZE = types.intp
matmul = shared(_matmul, types.void(_FLOATS, _FLOATS, _SIZE, _FLOATS, _SIZE, _SIZE, _FLOATS, _SIZE, _SIZE, _SIZE))


def _add_product(c: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    m, k = a.shape
    n = b.shape[1]
    matmul(at(c, 0), at(c, 0), n, at(a, 0), k, 1, at(b, 0), m, n, k)


def product_is_right() -> bool:
    """Whether the smallest kernel that uses all that the others need of numba and LLVM works."""
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    b = np.arange(15, dtype=np.float32).reshape(3, 5)
    c = np.zeros((2, 5), np.float32)
    build(_add_product, (types.float32[:, ::1],) * 3, (), allocates=False)(c, a, b)
    return np.array_equal(c, a @ b)
