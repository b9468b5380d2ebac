"""What all routing problems share."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np

from rlrun.domains.routing.instance import Instance
from rlrun.envs.instance_files import NUMPY_SUFFIXES, Stored, load_arrays, singles
from rlrun.envs.instances import Instances, taken
from rlrun.envs.problem import Problem
from rlrun.errors import UsageError

# The sets of Kool et al. (2019) are drawn whole from NumPy's legacy generator with these seeds.
STANDARD_SIZE, TEST_SEED, VALIDATION_SEED = 10_000, 1234, 4321


class RoutingProblem(Problem):
    """Its fixed sets are the literature's, and a return is minus a length."""

    has_depot = False
    file_kind: str | None = None  # of the instance files that it takes

    @abstractmethod
    def draw_instances(self, count: int, rng: Any) -> Instances:
        """From a Generator or a RandomState."""

    def generate(self, count: int, rng: np.random.Generator) -> Instances:
        return self.draw_instances(count, rng)

    def test_set(self, count: int) -> Instances:
        return self._fixed(count, TEST_SEED)

    def validation_set(self, count: int) -> Instances:
        return self._fixed(count, VALIDATION_SEED)

    def standard(self, count: int, rng: np.random.RandomState) -> Instances:
        return taken(self.draw_instances(STANDARD_SIZE, rng), slice(count))

    def _fixed(self, count: int, seed: int) -> Instances:
        if type(self).generate is not RoutingProblem.generate:
            # A subclass with instances of its own is judged on those.
            return self.generate(count, np.random.default_rng(seed))
        if count > STANDARD_SIZE:
            raise UsageError(f"The standard sets have {STANDARD_SIZE:,} instances, not {count:,}.")
        return self.standard(count, np.random.RandomState(seed))

    def from_file(self, instance: Instance) -> Stored:
        """A file's instance as the policy sees it, without a batch axis."""
        raise NotImplementedError

    def from_arrays(self, path: Path, arrays: Instances) -> list[Stored]:
        return [Stored(single) for single in singles(path, arrays)]

    def read(self, path: Path) -> list[Stored]:
        if self.file_kind is None or path.suffix.lower() in NUMPY_SUFFIXES:
            return self.from_arrays(path, load_arrays(path))
        from rlrun.domains.routing.files.read import read_instance

        instance = read_instance(path, demands=self.file_kind == "cvrp")
        if misfit := instance.misfit(self.file_kind):
            raise UsageError(f"{path} {misfit}, but this run trains on {self.file_kind.upper()}.")
        return [self.from_file(instance)]

    def figures(self, returns: np.ndarray) -> dict[str, Any]:
        return {"mean_length": float(-returns.mean()), "lengths": (-returns).tolist()}
