"""The memory that a run needs once its observations are known, and what to say if it runs out all the same."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from rlrun.config.memory import check_memory, size_text, total_memory
from rlrun.config.schema import Config
from rlrun.config.user_code import describe
from rlrun.errors import UsageError

if TYPE_CHECKING:
    from rlrun.envs.spec import PolicySpec

_OUT_OF_MEMORY = ("can't allocate memory", "not enough memory", "out of memory")


def check_memory_for(config: Config, specs: Mapping[str, "PolicySpec"]) -> None:
    rows = [(spec.slots, list(spec.observations.zeros(1).values())) for spec in specs.values()]
    observed = sum(slots * array.nbytes for slots, arrays in rows for array in arrays)
    check_memory(config, observed, [sum(array.size for array in arrays) for _, arrays in rows])


@contextlib.contextmanager
def naming_sizes(config: Config, keys: str | None = None) -> Iterator[None]:
    """An allocator's refusal becomes a message with the `keys` to lower, by default those of training."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not any(text in str(error) for text in _OUT_OF_MEMORY):
            raise
        if keys is None:
            keys = f"env.num_envs={config.env.num_envs:,}, algo.minibatch_size or the model's size"
            keys = f"algo.rollout_steps={config.algo.rollout_steps:,}, " * config.env.stepwise + keys
        raise UsageError(
            f"The run is out of memory: {describe(error)}. This machine has {size_text(total_memory())}. Lower {keys}."
        ) from error
