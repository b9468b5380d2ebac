"""NumPy's default generator in machine code: a seed gives a compiled env the draws that `default_rng(seed)` gives.

It is PCG64 (O'Neill, 2014), seeded as SeedSequence does it. Seeding one in Python takes as long as many steps. Its bits
are five words of the env's memory: the state, the increment, and the unused half of a draw with a flag above it.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic

GENERATOR_TYPE = typeof(np.random.default_rng(0))
_HALF = ir.IntType(32)
_WORD = ir.IntType(64)
_PAIR = ir.IntType(128)
_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
# SeedSequence's hashes, as their first constant and its factor: one for what enters the pool, one for what leaves it.
_INTO_POOL = (0x43B0D7E5, 0x931E8875)
_OUT_OF_POOL = (0x8B51F9DD, 0x58F38DED)
_MIX_OWN = 0xCA01F9DD
_MIX_OTHER = 0x4973F715
_POOL = 4


def as_numpy(bits: np.ndarray) -> np.random.Generator:
    """A generator that goes on from the five words."""
    state_low, state_high, increment_low, increment_high, spare = bits.view(np.uint64).tolist()
    source = np.random.PCG64(0)
    source.state = {
        "bit_generator": "PCG64",
        "state": {"state": state_high << 64 | state_low, "inc": increment_high << 64 | increment_low},
        "has_uint32": spare >> 32,
        "uinteger": spare & 0xFFFFFFFF,
    }
    return np.random.Generator(source)


@intrinsic
def seed_generator(typing_context: Any, memory: Any, start: Any, seed: Any) -> Any:
    """Fill the five words from `memory[start]` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.ptrtoint(builder.gep(args[0], [args[1]]), _WORD)
        given = [builder.trunc(args[2], _HALF), builder.trunc(builder.lshr(args[2], _WORD(32)), _HALF)]
        constants = _constants(*_INTO_POOL)
        pool = [_hashed(builder, half, constants) for half in [*given, _HALF(0), _HALF(0)]]
        for source in range(_POOL):
            for target in (other for other in range(_POOL) if other != source):
                other = builder.mul(_hashed(builder, pool[source], constants), _HALF(_MIX_OTHER))
                pool[target] = _folded(builder, builder.sub(builder.mul(pool[target], _HALF(_MIX_OWN)), other))
        constants = _constants(*_OUT_OF_POOL)
        start, stream = (_joined(builder, [_hashed(builder, half, constants) for half in pool]) for _ in range(2))
        increment = builder.or_(builder.shl(stream, _PAIR(1)), _PAIR(1))
        state = builder.add(builder.mul(builder.add(increment, start), _PAIR(_MULTIPLIER)), increment)
        for word, value in ((0, state), (2, increment), (4, _WORD(0))):
            builder.store(value, _field(builder, address, word, value.type), align=8)

    return types.void(memory, types.intp, types.int64), generate


@intrinsic
def generator_at(typing_context: Any, memory: Any, start: Any) -> Any:
    """What numba takes for a `np.random.Generator`, drawing from the five words at `memory[start]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address_type = context.get_value_type(types.uintp)
        source = cgutils.create_struct_proxy(types.NumPyRandomBitGeneratorType("bit_generator"))(context, builder)
        source.state = source.state_address = builder.ptrtoint(builder.gep(args[0], [args[1]]), address_type)
        draws = {"uint64": (_WORD, _draw_word), "uint32": (_HALF, _draw_half), "double": (ir.DoubleType(), _draw_real)}
        for name, (kind, draw) in draws.items():
            function = _function(builder.module, ir.FunctionType(kind, [address_type]), draw)
            setattr(source, f"fnptr_next_{name}", builder.ptrtoint(function, address_type))
        generator = cgutils.create_struct_proxy(GENERATOR_TYPE)(context, builder)
        generator.bit_generator = source._getvalue()
        return generator._getvalue()

    return GENERATOR_TYPE(memory, types.intp), generate


def _function(module: Any, kind: Any, body: Callable[[Any, Any], Any]) -> Any:
    function = ir.Function(module, kind, module.get_unique_name(body.__name__))
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(body(builder, function.args[0]))
    return function


def _field(builder: Any, address: Any, word: int, kind: Any) -> Any:
    return builder.inttoptr(builder.add(address, address.type(8 * word)), kind.as_pointer())


def _draw_word(builder: Any, address: Any) -> Any:
    old, increment = (builder.load(_field(builder, address, word, _PAIR), align=8, typ=_PAIR) for word in (0, 2))
    state = builder.add(builder.mul(old, _PAIR(_MULTIPLIER)), increment)
    builder.store(state, _field(builder, address, 0, _PAIR), align=8)
    high = builder.trunc(builder.lshr(state, _PAIR(64)), _WORD)
    word = builder.xor(high, builder.trunc(state, _WORD))
    turn = builder.lshr(high, _WORD(58))
    return builder.or_(builder.lshr(word, turn), builder.shl(word, builder.and_(builder.neg(turn), _WORD(63))))


def _draw_half(builder: Any, address: Any) -> Any:
    place = _field(builder, address, 4, _WORD)
    spare = builder.load(place, typ=_WORD)
    with builder.if_then(builder.icmp_unsigned("!=", spare, _WORD(0))):
        builder.store(_WORD(0), place)
        builder.ret(builder.trunc(spare, _HALF))
    word = _draw_word(builder, address)
    builder.store(builder.or_(builder.lshr(word, _WORD(32)), _WORD(1 << 32)), place)
    return builder.trunc(word, _HALF)


def _draw_real(builder: Any, address: Any) -> Any:
    mantissa = builder.uitofp(builder.lshr(_draw_word(builder, address), _WORD(11)), ir.DoubleType())
    return builder.fmul(mantissa, ir.DoubleType()(2.0**-53))


def _constants(constant: int, factor: int) -> Iterator[tuple[int, int]]:
    while True:
        following = constant * factor & 0xFFFFFFFF
        yield constant, following
        constant = following


def _hashed(builder: Any, half: Any, constants: Iterator[tuple[int, int]]) -> Any:
    mask, factor = next(constants)
    return _folded(builder, builder.mul(builder.xor(half, _HALF(mask)), _HALF(factor)))


def _folded(builder: Any, half: Any) -> Any:
    return builder.xor(half, builder.lshr(half, _HALF(16)))


def _joined(builder: Any, halves: list[Any]) -> Any:
    """Four halves as two little-endian words, of which the first is the higher."""
    pair = _PAIR(0)
    for half, shift in zip(halves, (64, 96, 0, 32), strict=True):
        pair = builder.or_(pair, builder.shl(builder.zext(half, _PAIR), _PAIR(shift)))
    return pair
