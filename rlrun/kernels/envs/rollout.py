"""A whole rollout of an MLP policy on a compiled env, in one kernel."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from rlrun.envs.compiled.memory import FAILED, LENGTH, REWARD, STEP
from rlrun.guards.values import OBSERVATION_LIMIT, REWARD_LIMIT
from rlrun.kernels.compiler import build, kernel
from rlrun.kernels.envs.machine_code import own_digest
from rlrun.kernels.layers import BLOCK, LAYER, clamp, forward, load_rows, transpose_weights
from rlrun.kernels.matmul import Pointer, at
from rlrun.kernels.passes import CONSTANTS
from rlrun.kernels.rows import choose

SEEDS_AHEAD = 8
COPY = np.dtype(
    [
        ("episodes", np.int64),  # begun so far
        ("seeded", np.int64),  # the first episode whose seed is not yet in `seeds`
        ("seeds", np.int64, SEEDS_AHEAD),  # by the episode's number, modulo their count
        ("seed", np.int64),  # of the current episode
        ("total", np.float64),  # its return so far
    ]
)
ENDING = np.dtype([(name, np.int64) for name in ("time", "copy", "bits", "length")] + [("total", np.float64)])
TROUBLE = -1


@intrinsic
def _advance(typing_context: Any, address: Any, memory: Any, seed: Any) -> Any:
    """Call an env's C function."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[2].type, [args[1].type, args[2].type])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return types.int64(types.intp, memory, types.int64), generate


@kernel
def _observed(target: Pointer, source: Pointer, size: int) -> bool:
    """Copy an observation. Returns whether the guards would pass it."""
    sound = True
    for i in range(size):
        target[i] = source[i]
        sound &= abs(target[i]) < OBSERVATION_LIMIT
    return sound


def play(
    head: np.ndarray,
    parameters: np.ndarray,
    scratch: np.ndarray,
    layers: np.ndarray,
    depth: int,
    scaling: np.ndarray,
    code: Any,
    bounds: np.ndarray,
    memories: np.ndarray,
    copies: np.ndarray,
    mask: np.ndarray,
    noise: np.ndarray,
    obs: np.ndarray,
    actions: np.ndarray,
    log_probs: np.ndarray,
    values: np.ndarray,
    rewards: np.ndarray,
    endings: np.ndarray,
    start: int,
    ended: int,
) -> tuple[int, int]:
    """Go on from time step `start`, with `ended` endings so far, and return both anew.

    It stops early where a copy may need a seed that it lacks, and with TROUBLE at anything that a guard would object
    to. Rows count time × copies + copy. After the steps' rows, `obs` and `values` have one more for each copy, and
    then one for each ending. `code` holds the C function's address, where a memory has the action and the
    observation, and whether the action is a Box's. `bounds` [4, width] are the factor, shift and limits that make the
    env's action of the policy's.
    """
    address, action_at, obs_at, is_box = code
    weights = at(parameters, 0)
    base = at(scratch, 0)
    features = scaling.shape[1]
    count = len(copies)
    width = actions.shape[1]
    steps = len(actions) // len(copies)
    actor = layers[:depth]
    critic = layers[depth:]
    inputs = at(base, layers[0].inputs)
    if start == 0:
        transpose_weights(layers, weights, base)
    for time in range(start, steps):
        for copy in copies:
            if copy.episodes == copy.seeded:
                return time, ended
        first = time * count
        for top in range(first, first + count, BLOCK):
            rows = min(BLOCK, first + count - top)
            load_rows(inputs, obs, range(top, top + rows), scaling)
            forward(actor, weights, base, rows)
            choose(head, weights, base, at(base, actor[-1].outputs), top, top + rows, mask, noise, actions, log_probs)
        for index in range(count):
            row = first + index
            copy = copies[index]
            memory = at(memories, index * memories.shape[1])
            if not math.isfinite(log_probs[row]):
                return TROUBLE, ended
            for j in range(width):
                amount = clamp(actions[row, j] * bounds[0, j] + bounds[1, j], bounds[2, j], bounds[3, j])
                memory[action_at + j] = np.float32(amount) if is_box else amount
            bits = _advance(address, memory, STEP)
            if bits & FAILED or not abs(memory[REWARD]) < REWARD_LIMIT:
                return TROUBLE, ended
            rewards[row] = memory[REWARD]
            copy.total += memory[REWARD]
            if bits:
                ending = endings[ended]
                ending.time = time
                ending.copy = index
                ending.bits = bits
                ending.length = memory[LENGTH]
                ending.total = copy.total
                sound = _observed(at(obs, ((steps + 1) * count + ended) * features), at(memory, obs_at), features)
                ended += 1
                copy.seed = copy.seeds[copy.episodes % SEEDS_AHEAD]
                copy.total = 0
                copy.episodes += 1
                if not sound or _advance(address, memory, copy.seed) & FAILED:
                    return TROUBLE, ended
            if not _observed(at(obs, (row + count) * features), at(memory, obs_at), features):
                return TROUBLE, ended
    # The critic has no say in the steps, so it takes all rows at the end, in full blocks.
    seen = (steps + 1) * count + ended if len(critic) else 0
    for top in range(0, seen, BLOCK):
        rows = min(BLOCK, seen - top)
        load_rows(inputs, obs, range(top, top + rows), scaling)
        forward(critic, weights, base, rows)
        for i in range(rows):
            values[top + i] = base[critic[-1].outputs + i]
            if not math.isfinite(values[top + i]):
                return TROUBLE, ended
    return steps, ended


@functools.cache
def compiled_play() -> Callable[..., tuple[int, int]]:
    """`play` as machine code."""
    vector = numba.float32[::1]
    matrix = numba.float32[:, ::1]
    wide = numba.float64[:, ::1]
    mlp = numba.intp[::1], vector, vector, numba.from_dtype(LAYER)[::1], numba.intp, matrix
    env = types.UniTuple(numba.intp, 4), wide, wide, numba.from_dtype(COPY)[::1]
    steps = numba.boolean[:, ::1], matrix, matrix, matrix, vector, vector, vector, numba.from_dtype(ENDING)[::1]
    constants = CONSTANTS, OBSERVATION_LIMIT, REWARD_LIMIT, own_digest()
    # Without the GIL, so that Ctrl-C can end a run whose env never returns.
    return build(play, (*mlp, *env, *steps, numba.intp, numba.intp), constants, nogil=True, allocates=False)
