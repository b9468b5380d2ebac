"""Batched tensor problems: many instances, each solved several times at once by choosing nodes."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor

from rlrun.envs.instances import Instances, load_arrays, singles
from rlrun.errors import UsageError


class Problem(ABC):
    """B instances are one tensor, `nodes` [B, N, F]; each has S solutions in progress.

    Or they are a dict with `nodes`, `edges` [B, N, N, E] or both, and perhaps `node_mask` [B, N] and `adjacency`
    [B, N, N]. Each method gets them in the form that `generate` gave. A state is whatever the subclass likes, but the
    instances are never changed in place. The class is built as `Name(num_nodes, **env.kwargs)`.
    """

    coordinates = 0  # how many of a node's first features are its position, so that attention can weigh distances
    ignored_columns: tuple[str, ...] = ()  # `env.ignore`, for `read`

    def __init__(self, num_nodes: int) -> None:
        self.num_nodes = num_nodes

    def generate(self, count: int, rng: np.random.Generator) -> Instances:
        """Random instances: [count, N, F], a dict of arrays, or a list of single instances of any sizes."""
        raise UsageError(f"{type(self).__name__} has no generate(count, rng). Write it, or give env.instances=PATH.")

    def read(self, path: Path) -> list[Instances]:
        """The instances in one file of `env.instances`, each without a batch axis."""
        return singles(path, load_arrays(path))

    @abstractmethod
    def start(self, nodes: Instances, starts: int, /) -> Any:
        """The state before any choice."""

    @abstractmethod
    def observe(self, state: Any) -> dict[str, Tensor]:
        """`action_mask` [B, S, N]; optionally `current` and `first` [B, S], and `context` [B, S, C].

        A node index of -1 means none.
        A finished solution must keep one legal action, since others in its batch go on.
        """

    @abstractmethod
    def step(self, state: Any, action: Tensor) -> tuple[Any, Tensor, Tensor]:
        """After choosing nodes [B, S]: the next state, the rewards [B, S] and which solutions are done."""

    def test_set(self, count: int) -> Instances:
        """The instances on which final figures are measured."""
        return self.generate(count, np.random.default_rng(1234))

    def validation_set(self, count: int) -> Instances:
        """The instances that pick the best checkpoint."""
        return self.generate(count, np.random.default_rng(4321))

    def symmetries(self, nodes: Instances) -> list[Instances]:
        """Versions of the instances in which every solution has the same return."""
        return [nodes]

    def figures(self, returns: np.ndarray) -> dict[str, Any]:
        """What an evaluation reports besides the returns."""
        return {}

    def draw(self, path: Path, nodes: Instances, solutions: list[list[int]], returns: np.ndarray) -> None:  # noqa: B027
        """Save a picture of a few solutions, if the problem has one."""

    def node_space(self, nodes: np.ndarray) -> spaces.Box:
        """The bounds of one of these instances. Without model.normalize_obs, features in [0, 1] are centred."""
        return spaces.Box(-np.inf, np.inf, nodes.shape[1:], np.float32)
