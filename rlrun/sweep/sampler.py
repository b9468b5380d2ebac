"""An Optuna sampler for noisy scores. Import it only once Optuna is known to be installed."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from rlrun.sweep.surrogate import RANDOM_STARTS, Surrogate

RATE = "optim.lr"
CANDIDATES = 512
Point = Mapping[str, Any]


class Axis:
    """One key's values as places between 0 and 1. Numbers keep their order, also where they are listed."""

    def __init__(self, distribution: Any, derived: float | None = None) -> None:
        """`derived` is the number that the choice `null` stands for, if it stands for one."""
        self._distribution = distribution
        self._levels: Sequence[Any] = ()
        self._ranks: dict[Any, int] = {}
        self.is_ordered = True
        if isinstance(distribution, CategoricalDistribution):
            choices: Sequence[Any] = distribution.choices
            try:
                sizes = {text: derived if text == "null" and derived is not None else float(text) for text in choices}
            except ValueError:
                sizes = {text: index for index, text in enumerate(choices)}
                self.is_ordered = False
            self._levels = sorted(sizes, key=sizes.__getitem__)
            self._ranks = {text: sorted(set(sizes.values())).index(size) for text, size in sizes.items()}
        elif not distribution.log and isinstance(distribution, IntDistribution):
            self._levels = range(distribution.low, distribution.high + 1, distribution.step)

    def place(self, value: Any) -> float:
        """Where a value lies."""
        if self._ranks:
            return self._ranks[value] / max(1, *self._ranks.values())
        scale = math.log if self._distribution.log else float
        low = scale(self._distribution.low)
        return (scale(value) - low) / (scale(self._distribution.high) - low or 1.0)

    def draw(self, share: float) -> Any:
        """The value that this share of the range lies below."""
        if self._levels:
            return self._levels[int(share * len(self._levels))]
        low = self._distribution.low
        high = self._distribution.high
        value = low * (high / low) ** share if self._distribution.log else low + (high - low) * share
        return round(value) if isinstance(low, int) else min(value, high)


class Axes:
    """A search space, as the surrogate sees it."""

    def __init__(self, distributions: Mapping[str, BaseDistribution], derived: Mapping[str, float]) -> None:
        """`derived` has the values that the trials' runs gave to null keys."""
        self._axes = {key: Axis(distribution, derived.get(key)) for key, distribution in distributions.items()}

    def places(self, points: Sequence[Point]) -> np.ndarray:
        """The points as an array [points, keys]."""
        rows = [[axis.place(point[key]) for key, axis in self._axes.items()] for point in points]
        return np.array(rows).reshape(len(points), len(self._axes))

    def fit(self, points: Sequence[Point], scores: Sequence[float], explaining: bool = False) -> Surrogate:
        """The model of these scores, of which higher ones are better: for choosing, or for explaining."""
        ordered = [axis.is_ordered for axis in self._axes.values()]
        rates = None if explaining else [key == RATE for key in self._axes]
        return Surrogate(self.places(points), scores, ordered, rates)

    def draw(self, rng: np.random.Generator) -> dict[str, Any]:
        """A random point."""
        return {key: axis.draw(rng.random()) for key, axis in self._axes.items()}

    def vary(self, point: Point, rng: np.random.Generator) -> dict[str, Any]:
        """A point with one or two of its keys drawn anew."""
        keys = list(self._axes)
        changed = [keys[index] for index in rng.integers(len(keys), size=2)]
        return {**point, **{key: self._axes[key].draw(rng.random()) for key in changed}}


class NoisySampler(optuna.samplers.BaseSampler):
    """Proposes the setting that a Gaussian process finds most promising, which may be one that has been tried."""

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """The space of the finished trials. Until there are enough of those, each key is drawn by itself."""
        finished = study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.PRUNED))
        return dict(finished[0].distributions) if len(finished) >= RANDOM_STARTS else {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """A Latin hypercube, so that the first trials after the defaults try each key over its whole range."""
        strata = RANDOM_STARTS - 1
        cube, row = divmod(trial.number + strata - 1, strata)
        rng = np.random.default_rng([self._seed, zlib.crc32(param_name.encode()), cube])
        shares = (rng.permutation(strata) + rng.random(strata)) / strata
        return Axis(param_distribution).draw(float(shares[row]))

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """The best of some random points, the tried ones, and neighbours of the best so far."""
        if not search_space:
            return {}
        finished = study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.PRUNED))
        running = study.get_trials(deepcopy=False, states=(TrialState.RUNNING,))
        sign = 1 if study.direction == optuna.study.StudyDirection.MAXIMIZE else -1
        tried = [one.params for one in finished]
        derived = {key: value for one in finished for key, value in one.user_attrs.get("derived", {}).items()}
        axes = Axes(search_space, derived)
        model = axes.fit(tried, [-math.inf if one.value is None else sign * one.value for one in finished])
        rng = np.random.default_rng([self._seed, trial.number])
        best = tried[model.recommend()]
        candidates = [*tried, *(axes.draw(rng) for _ in range(CANDIDATES // 2))]
        candidates += [axes.vary(best, rng) for _ in range(CANDIDATES // 2)]
        pending = [one.params for one in running if one.number != trial.number]
        return dict(candidates[model.propose(axes.places(candidates), axes.places(pending))])
