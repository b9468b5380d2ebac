"""Training on the user's files of instances, with some held out."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlrun.collect.instance_reading import read_instances
from rlrun.collect.instance_sources import InstanceSource
from rlrun.collect.problem_calls import Group, by_size, generate
from rlrun.envs.instance_files import Stored
from rlrun.envs.instances import Instances, by_key, extent, taken
from rlrun.envs.problem import Problem
from rlrun.errors import UsageError

# Each size is solved apart, so a draw keeps to a few.
SIZES_PER_DRAW = 4
DIGEST_BYTES = 8


class OwnInstances(InstanceSource):
    """What is held out depends on the instances alone, not on the seed or the files' names. Equal ones count once."""

    def __init__(self, problem_of: Callable[[int], Problem], num_nodes: int, path: Path, held_out: float) -> None:
        problem = problem_of(num_nodes)
        generates = type(problem).generate is not Problem.generate
        model = generate(problem, 1, np.random.default_rng(0))[0].instances if generates else None
        # A problem may add nodes to those that it is built for, such as a depot.
        added = 0 if model is None else extent(model)[1] - num_nodes
        self.problem_for = lambda size: problem_of(size - added)
        self._read = lambda path: read_instances(problem, path, model)
        found, self.left_out = self._read(path)
        self.by_digest = dict(sorted({_digest(each.instance): each for each in found}.items()))
        self.all = list(self.by_digest.values())
        held = _held(held_out, len(self.all))
        self.training = self._grouped(self.all[held:])
        # One half picks the best checkpoint, so that the final figure comes from instances that chose nothing.
        # A single one is kept for that figure, and training's own instances then pick.
        tested = held // 2 or held
        self.test = self.all[:tested]
        self.validation = self.all[tested:held] or self.all[held:]
        self.path = path
        self.held_out = held_out

    def used(self) -> set[bytes]:
        """The digests of the instances that train the policy or choose its checkpoint."""
        held = _held(self.held_out, len(self.all))
        return set(list(self.by_digest)[held // 2 or held :])

    def exclude(self, seen: Collection[bytes], everything_else: bool) -> None:
        """Keep instances that stored weights have `seen` out of the test set, which may take in `everything_else`."""
        tested = {id(each) for each in (self.all if everything_else else self.test)}
        self.test = [each for digest, each in self.by_digest.items() if id(each) in tested and digest not in seen]
        if not self.test:
            which = "instance" if everything_else else "held-out instance"
            raise UsageError(f"The run was trained on every {which} of env.instances={self.path}. Give other files.")

    def after_training_on(self, path: str | None, held_out: float) -> None:
        """Test on every instance that a run on these files did not use. For checkpoints that list no digests."""
        if (path, held_out) == (str(self.path), self.held_out):
            return
        # Files that have moved may be these very ones.
        found = [] if not path else self._read(Path(path))[0] if os.path.exists(path) else self.all
        theirs = sorted({_digest(each.instance) for each in found})
        held = _held(held_out, len(theirs))
        self.exclude(set(theirs[held // 2 or held :]), everything_else=True)

    def describe(self) -> str:
        sizes = sorted({_size(each.instance) for each in self.all})
        held = _held(self.held_out, len(self.all))
        span = " to ".join(f"{size:,}" for size in dict.fromkeys([sizes[0], sizes[-1]]))
        lines = [f"{self.path.name}: {len(self.all):,} different instances of {span} nodes, {held:,} of them held out."]
        return "\n".join(lines + [f"  Left out {note}" for note in self.left_out])

    def example(self) -> Group:
        largest = max(self.all, key=lambda stored: _size(stored.instance))
        return self._grouped([largest])[0]

    def draw(self, count: int, rng: np.random.Generator) -> list[Group]:
        self._need_held_out()
        counts = np.array([len(group.places) for group in self.training])
        shares = [len(share) for share in np.array_split(range(count), min(count, SIZES_PER_DRAW))]
        picked = rng.choice(len(counts), len(shares), p=counts / counts.sum())
        groups: list[Group] = []
        for index in np.unique(picked):
            share, before = int(np.dot(shares, picked == index)), sum(len(group.places) for group in groups)
            problem, instances, _ = self.training[index]
            rows = rng.choice(counts[index], share, replace=bool(share > counts[index]))
            groups.append(Group(problem, taken(instances, rows), before + np.arange(share)))
        return groups

    def fixed(self, count: int, final: bool) -> list[Group]:
        if not (final and self.test):
            self._need_held_out()
        return self._grouped((self.test if final else self.validation)[:count])

    def judged(self, returns: np.ndarray, final: bool, places: Iterable[int]) -> tuple[np.ndarray, dict[str, Any]]:
        units = [(self.test if final else self.validation)[place].unit for place in places]
        return returns * units, {"instances": "all" if final and len(self.test) == len(self.all) else "held out"}

    def _need_held_out(self) -> None:
        if len(self.all) < 2:
            raise UsageError(
                f"env.instances={self.path} holds one instance. Training needs two or more, since some are held out."
            )

    def _grouped(self, stored: Sequence[Stored]) -> list[Group]:
        groups = by_size(self.problem_for(_size(stored[0].instance)), [each.instance for each in stored])
        return [group._replace(problem=self.problem_for(extent(group.instances)[1])) for group in groups]


def _held(share: float, count: int) -> int:
    return min(max(1, round(share * count)), count - 1)


def _size(single: Instances) -> int:
    return len(next(iter(by_key(single).values())))


def _digest(single: Instances) -> bytes:
    return hashlib.sha256(b"".join(array.tobytes() for _, array in sorted(by_key(single).items()))).digest()[
        :DIGEST_BYTES
    ]
