"""The memory that a run needs once its observations are known, and what to say if it runs out all the same."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from rlrun.config.memory import check_memory, memory_needs, size_text, total_memory
from rlrun.config.schema import Config
from rlrun.config.sections.run import RANK_BYTES
from rlrun.config.user_code import describe
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic

if TYPE_CHECKING:
    from rlrun.envs.spaces.spec import PolicySpec

_OUT_OF_MEMORY = ("can't allocate memory", "not enough memory", "out of memory", "MemoryError")


def check_memory_for(config: Config, specs: Mapping[str, "PolicySpec"]) -> None:
    """Refuse sizes that cannot fit with these policies' observations."""
    rows = [(spec.slots, list(spec.observations.zeros(1).values())) for spec in specs.values()]
    observed = sum(slots * array.nbytes for slots, arrays in rows for array in arrays)
    check_memory(config, observed, [sum(array.size for array in arrays) for _, arrays in rows])


@contextlib.contextmanager
def naming_sizes(config: Config, keys: str | None = None) -> Iterator[None]:
    """An allocator's refusal becomes a message with the `keys` to lower, by default those of training."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or _is_refusal(str(error)):
            raise _out_of_memory(config, describe(error), keys) from error
        raise


def blame_sizes(config: Config, fault: Diagnostic) -> None:
    """Raise if a part of the learner failed for lack of memory, where the line that allocated is not the cause."""
    if fault.source != "env" and fault.code.endswith("_raised") and _is_refusal(fault.message):
        raise _out_of_memory(config, fault.message.rstrip("."), None) from None


def _is_refusal(message: str) -> bool:
    return any(text in message for text in _OUT_OF_MEMORY)


def _out_of_memory(config: Config, cause: str, keys: str | None) -> UsageError:
    largest = max(memory_needs(config), key=lambda need: need.size)
    if keys is None and largest.size > RANK_BYTES:
        keys = f"the largest size first. {largest.what} needs at least {size_text(largest.size)}"
    elif keys is None:
        batch = "model.batch_size" if hasattr(config.model, "batch_size") else "algo.minibatch_size"
        keys = f"env.num_envs={config.env.num_envs:,}, {batch} or the model's size"
        keys = f"algo.rollout_steps={config.algo.rollout_length:,}, " * config.env.stepwise + keys
        if buffer := getattr(config.algo, "buffer_size", None):
            keys = f"algo.buffer_size={buffer:,}, {keys}"
    return UsageError(f"The run is out of memory: {cause}. This machine has {size_text(total_memory())}. Lower {keys}.")
