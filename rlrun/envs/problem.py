"""Batched tensor problems: many instances, each solved several times at once by choosing nodes."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor


class Problem(ABC):
    """B instances are one tensor, `nodes` [B, N, F]; each has S solutions in progress.

    A state is whatever the subclass likes, and is never changed in place. The class is built as
    `Name(num_nodes, **env.kwargs)`.
    """

    def __init__(self, num_nodes: int) -> None:
        self.num_nodes = num_nodes

    @abstractmethod
    def generate(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Random instances, [count, N, F]."""

    @abstractmethod
    def start(self, nodes: Tensor, starts: int) -> Any:
        """The state before any choice."""

    @abstractmethod
    def observe(self, state: Any) -> dict[str, Tensor]:
        """`action_mask` [B, S, N], and optionally `current` and `first` [B, S] (-1 for none) and `context` [B, S, C].

        A finished solution must keep one legal action, since others in its batch go on.
        """

    @abstractmethod
    def step(self, state: Any, action: Tensor) -> tuple[Any, Tensor, Tensor]:
        """The next state, the reward [B, S] and whether each solution is complete, after choosing nodes [B, S]."""

    def test_set(self, count: int) -> np.ndarray:
        """The instances on which final figures are measured."""
        return self.generate(count, np.random.default_rng(1234))

    def validation_set(self, count: int) -> np.ndarray:
        """The instances that pick the best checkpoint."""
        return self.generate(count, np.random.default_rng(4321))

    def symmetries(self, nodes: Tensor) -> list[Tensor]:
        """Versions of the instances in which every solution has the same return."""
        return [nodes]

    def figures(self, returns: np.ndarray) -> dict[str, Any]:
        """What an evaluation reports besides the returns."""
        return {}

    def draw(self, path: Path, nodes: np.ndarray, solutions: list[list[int]], returns: np.ndarray) -> None:  # noqa: B027
        """Save a picture of a few solutions, if the problem has one."""

    def node_space(self, nodes: np.ndarray) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, nodes.shape[1:], np.float32)

    def spaces(self) -> tuple[spaces.Dict, spaces.Space[Any]]:
        """The observation and action spaces of one decision."""
        nodes = self.generate(1, np.random.default_rng(0))
        count = nodes.shape[1]
        declared: dict[str, Any] = {"nodes": self.node_space(nodes)}
        for name, value in self.observe(self.start(torch.as_tensor(nodes, dtype=torch.float32), 1)).items():
            if name == "action_mask":
                declared[name] = spaces.MultiBinary(count)
            elif name in ("current", "first"):
                declared[name] = spaces.Discrete(count + 1, start=-1)
            else:
                declared[name] = spaces.Box(-np.inf, np.inf, tuple(value.shape[2:]), np.float32)
        return spaces.Dict(declared), spaces.Discrete(count)
