"""Where a batched problem's instances come from: its own generator, or the user's files."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlrun.collect.problem_calls import InstanceGroup, by_size, calling, generate, instances_from
from rlrun.envs.instances import Instances, Stored, by_key, checked, extent, mapped, taken
from rlrun.envs.problem import Problem
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Fault
from rlrun.guards.values import OBSERVATION_LIMIT

EVALUATED_SIZES = 5


class InstanceSource(ABC):
    """Gives instances in groups of one size. It keeps no state: all chance comes from the caller's generator."""

    @abstractmethod
    def example(self) -> InstanceGroup:
        """One instance, from which the spaces are read."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> list[InstanceGroup]:
        """Instances to train on."""

    @abstractmethod
    def fixed(self, count: int, final: bool) -> list[InstanceGroup]:
        """Up to `count` instances of the test set if `final`, and otherwise of the validation set."""

    def judged(self, returns: np.ndarray, final: bool, places: Iterable[int]) -> tuple[np.ndarray, dict[str, Any]]:
        """The returns on those `places` of a fixed set as they are reported, and what else there is to say."""
        return returns, {}

    def units(self, group: InstanceGroup) -> np.ndarray:
        """For each instance of a drawn group, the factor that gives its return in the user's units."""
        return np.ones(len(group.places), np.float32)


class Generated(InstanceSource):
    """The problem's own random instances. Each draw takes one of `sizes`, and the problem built for it."""

    def __init__(self, problem_of: Callable[[int], Problem], sizes: Sequence[int]) -> None:
        self.problem_of = problem_of
        self.sizes = sizes

    def example(self) -> InstanceGroup:
        """One instance of the largest size."""
        return generate(self.problem_of(self.sizes[-1]), 1, np.random.default_rng(0))[0]

    def draw(self, count: int, rng: np.random.Generator) -> list[InstanceGroup]:
        """New instances of one random size."""
        size = self.sizes[int(rng.integers(len(self.sizes))) if len(self.sizes) > 1 else 0]
        return generate(self.problem_of(size), count, rng)

    def fixed(self, count: int, final: bool) -> list[InstanceGroup]:
        """Equal shares of a few evenly spaced sizes, from the largest to the smallest."""
        spaced = np.linspace(len(self.sizes) - 1, 0, min(EVALUATED_SIZES, len(self.sizes), count)).round().astype(int)
        groups: list[InstanceGroup] = []
        for index, share in zip(spaced, np.array_split(range(count), len(spaced)), strict=True):
            before = sum(len(group.places) for group in groups)
            found = instances_from(
                self.problem_of(self.sizes[index]), "test_set" if final else "validation_set", len(share)
            )
            groups += [group._replace(places=group.places + before) for group in found]
        return groups


# Each size is solved apart, so a draw keeps to a few.
SIZES_PER_DRAW = 4
DIGEST_BYTES = 8


class OwnInstances(InstanceSource):
    """The user's files of instances, split into training, validation and test sets.

    What is held out depends on the instances alone, not on the seed or the files' names. Equal ones count once.
    """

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
        tested = _tested(held_out, len(self.all))
        self.test = self.all[:tested]
        self.validation = self.all[tested:held] or self.all[held:]
        self.path = path
        self.held_out = held_out

    def used(self) -> set[bytes]:
        """The digests of the instances that train the policy or choose its checkpoint."""
        return set(list(self.by_digest)[_tested(self.held_out, len(self.all)) :])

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
        self.exclude(set(theirs[_tested(held_out, len(theirs)) :]), everything_else=True)

    def describe(self) -> str:
        """What was read and what was left out, for the terminal."""
        sizes = sorted({_size(each.instance) for each in self.all})
        held = _held(self.held_out, len(self.all))
        span = " to ".join(f"{size:,}" for size in dict.fromkeys([sizes[0], sizes[-1]]))
        lines = [f"{self.path.name}: {len(self.all):,} different instances of {span} nodes, {held:,} of them held out."]
        return "\n".join(lines + [f"  Left out {note}" for note in self.left_out])

    def example(self) -> InstanceGroup:
        """The largest instance."""
        largest = max(self.all, key=lambda stored: _size(stored.instance))
        return self._grouped([largest])[0]

    def draw(self, count: int, rng: np.random.Generator) -> list[InstanceGroup]:
        """Training instances of a few sizes, each size as often as the files have it."""
        self._need_held_out()
        counts = np.array([len(group.places) for group in self.training])
        shares = [len(share) for share in np.array_split(range(count), min(count, SIZES_PER_DRAW))]
        picked = rng.choice(len(counts), len(shares), p=counts / counts.sum())
        groups: list[InstanceGroup] = []
        for index in np.unique(picked):
            share = int(np.dot(shares, picked == index))
            before = sum(len(group.places) for group in groups)
            problem, instances, _ = self.training[index]
            rows = rng.choice(counts[index], share, replace=bool(share > counts[index]))
            groups.append(InstanceGroup(problem, taken(instances, rows), before + np.arange(share)))
        return groups

    def fixed(self, count: int, final: bool) -> list[InstanceGroup]:
        """The first `count` of the test set if `final`, and otherwise of the validation set."""
        if not (final and self.test):
            self._need_held_out()
        return self._grouped((self.test if final else self.validation)[:count])

    def judged(self, returns: np.ndarray, final: bool, places: Iterable[int]) -> tuple[np.ndarray, dict[str, Any]]:
        """The returns in their files' units, and which instances they are of."""
        units = [(self.test if final else self.validation)[place].unit for place in places]
        return returns * units, {"instances": "all" if final and len(self.test) == len(self.all) else "held out"}

    def units(self, group: InstanceGroup) -> np.ndarray:
        """Those of the files that the instances come from."""
        digests = (_digest(taken(group.instances, row)) for row in range(len(group.places)))
        return np.array([self.by_digest[digest].unit for digest in digests])

    def _need_held_out(self) -> None:
        if len(self.all) < 2:
            raise UsageError(
                f"env.instances={self.path} holds one instance. Training needs two or more, since some are held out."
            )

    def _grouped(self, stored: Sequence[Stored]) -> list[InstanceGroup]:
        groups = by_size(self.problem_for(_size(stored[0].instance)), [each.instance for each in stored])
        return [group._replace(problem=self.problem_for(extent(group.instances)[1])) for group in groups]


def _held(share: float, count: int) -> int:
    return min(max(1, round(share * count)), count - 1)


def _tested(share: float, count: int) -> int:
    """The other half of those held out picks the best checkpoint. Of a single one, training's own instances do."""
    held = _held(share, count)
    return held // 2 or held


def _size(single: Instances) -> int:
    return len(next(iter(by_key(single).values())))


def _digest(single: Instances) -> bytes:
    data = b"".join(array.tobytes() for _, array in sorted(by_key(single).items()))
    return hashlib.sha256(data).digest()[:DIGEST_BYTES]


def read_instances(problem: Problem, path: Path, model: Instances | None) -> tuple[list[Stored], list[str]]:
    """The instances, which must have the keys and features of `model` or of the first, and notes on files left out.

    A folder may also hold solutions or notes, so a suffix is left out if none of its files can be read.
    """
    if not path.exists():
        raise UsageError(f"env.instances={path} does not exist.")
    files = [file for file in sorted(path.glob("[!.]*")) if file.is_file()] if path.is_dir() else [path]
    found: list[Stored] = []
    suffixes: set[str] = set()
    errors: dict[str, list[UsageError | Fault]] = {}
    for file in files:
        try:
            with calling("read"):
                given = list(problem.read(file))
        except (UsageError, Fault) as error:
            errors.setdefault(file.suffix.lower(), []).append(error)
            continue
        suffixes.add(file.suffix.lower())
        for each in given:
            instance, unit = each if isinstance(each, Stored) else (each, 1.0)
            batch = _checked(file, instance, model)
            model = batch if model is None else model
            found.append(
                Stored(taken(dict(by_key(batch)) if isinstance(model, dict) else by_key(batch)["nodes"], 0), unit)
            )
    for suffix in sorted(errors, key=lambda suffix: -len(errors[suffix])):
        if suffix in suffixes or not found:
            raise errors[suffix][0]
    if not found:
        raise UsageError(f"env.instances={path} holds no instances.")
    return found, [f"{len(alike):,} of the files, such as {_reason(alike[0])}" for alike in errors.values()]


def _reason(error: UsageError | Fault) -> str:
    return f"one on which {error.record.message}" if isinstance(error, Fault) else str(error)


def _checked(file: Path, instance: Instances, model: Instances | None) -> Instances:
    """As a batch of one."""
    try:
        batch = checked(mapped(lambda array: np.asarray(array)[None], instance))
    except ValueError as error:
        raise UsageError(f"{file} holds {error}") from None
    if model is not None and _form(batch) != _form(model):
        raise UsageError(f"{file} holds {_form(batch)}, but the problem's instances are {_form(model)}.")
    for key, array in by_key(batch).items():
        if not (np.abs(array) < OBSERVATION_LIMIT).all():
            raise UsageError(f"{file} holds a value in {key} that is NaN, infinite or above {OBSERVATION_LIMIT:g}.")
    return batch


def _form(instances: Instances) -> str:
    shapes = {"nodes": "[N, {}]", "edges": "[N, N, {}]"}
    arrays = sorted(by_key(instances).items())
    return " and ".join(f"{key} {shapes.get(key, '').format(array.shape[-1])}".strip() for key, array in arrays)
