"""Passing numbers between an env's memory and its functions, in whichever form those take or return them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload
from numba.np.arrayobj import populate_array

_NUMBERS = (types.Integer, types.Float, types.Boolean)


def _view(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """An array of eight-byte numbers that owns nothing, and so costs nothing to make."""
    size = context.get_constant(types.intp, 8)
    strides = [size]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    populate_array(array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
    return array._getvalue()


@intrinsic
def view_at(typing_context: Any, memory: Any, start: Any, size: Any) -> Any:
    """An array of `size` numbers of the memory, from `start` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _view(context, builder, signature.return_type, builder.gep(args[0], [args[1]]), [args[2]])

    return types.float64[::1](memory, types.intp, types.intp), generate


def _read(context: Any, builder: Any, memory: Any, index: Any, kind: Any) -> Any:
    return context.cast(builder, builder.load(builder.gep(memory, [index])), types.float64, kind)


def settings_at(kinds: Mapping[int, Any]) -> Any:
    """What adds settings from the memory to a tuple of arguments. `kinds` gives their types, by their index there."""

    @intrinsic
    def read(typing_context: Any, leading: Any, memory: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = [_read(context, builder, args[1], cgutils.intp_t(index), kind) for index, kind in kinds.items()]
            return context.make_tuple(builder, signature.return_type, cgutils.unpack_tuple(builder, args[0]) + values)

        return types.Tuple([*leading, *kinds.values()])(leading, memory), generate

    return read


def action_at(start: int, kind: Any, shape: tuple[int, ...]) -> Any:
    """What reads the action from the memory: a number, or an array of that shape on the caller's stack."""

    @intrinsic
    def read(typing_context: Any, memory: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            source = builder.gep(args[0], [cgutils.intp_t(start)])
            size = int(np.prod(shape))
            if not isinstance(kind, types.Array):
                return _read(context, builder, source, cgutils.intp_t(0), kind)
            data = cgutils.alloca_once(builder, context.get_data_type(kind.dtype), size)
            with cgutils.for_range(builder, cgutils.intp_t(size)) as loop:
                builder.store(_read(context, builder, source, loop.index, kind.dtype), builder.gep(data, [loop.index]))
            return _view(context, builder, kind, data, [cgutils.intp_t(length) for length in shape])

        return kind(memory), generate

    return read


def is_observation(kind: Any) -> bool:
    """Whether `reset` may return this type."""
    if isinstance(kind, types.Array | types.List):
        return isinstance(kind.dtype, _NUMBERS)
    return all(isinstance(one, _NUMBERS) for one in (kind if isinstance(kind, types.BaseTuple) else [kind]))


def is_result(kind: Any) -> bool:
    """Whether `step` may return this type."""
    if not isinstance(kind, types.BaseTuple) or len(kind) not in (3, 4):
        return False
    obs, reward, *flags = kind
    return is_observation(obs) and isinstance(reward, _NUMBERS) and all(isinstance(f, types.Boolean) for f in flags)


@intrinsic
def outcome(typing_context: Any, result: Any) -> Any:
    """The reward, terminated and truncated of what `step` returned."""
    kinds = types.Tuple([types.float64, types.boolean, types.boolean])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = zip(cgutils.unpack_tuple(builder, args[0])[1:], list(result)[1:], kinds, strict=False)
        values = [context.cast(builder, *one) for one in given]
        return context.make_tuple(builder, kinds, [*values, cgutils.false_bit][:3])

    return (kinds(result), generate) if is_result(result) else None


@intrinsic
def _as_floats(typing_context: Any, given: Any) -> Any:
    """A number, or a tuple of numbers of any types, as a tuple of floats."""
    is_tuple = isinstance(given, types.BaseTuple)
    kinds = list(given) if is_tuple else [given]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        items = cgutils.unpack_tuple(builder, args[0]) if is_tuple else args
        values = [context.cast(builder, item, kind, types.float64) for item, kind in zip(items, kinds, strict=True)]
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(types.float64, len(kinds))(given), generate


def store_observation(target: np.ndarray, shape: tuple[int, ...], obs: Any) -> bool:
    """Copy `obs` into the flat `target`, and return whether it fits. Only compiled code can call it."""
    raise NotImplementedError


@overload(store_observation, strict=False)
def _store_observation(target: Any, shape: Any, obs: Any) -> Any:
    def from_sequence(target: Any, shape: Any, obs: Any) -> bool:
        if len(obs) != len(target):
            return False
        for i in range(len(target)):
            target[i] = obs[i]
        return True

    def from_numbers(target: Any, shape: Any, obs: Any) -> bool:
        return store_observation(target, shape, _as_floats(obs))

    def from_block(target: Any, shape: Any, obs: Any) -> bool:
        return obs.shape == shape and store_observation(target, shape, obs.ravel())

    if not is_observation(obs):
        return None
    if isinstance(obs, types.Array) and obs.ndim != 1:
        return from_block
    return from_sequence if isinstance(obs, types.Array | types.List | types.UniTuple) else from_numbers
