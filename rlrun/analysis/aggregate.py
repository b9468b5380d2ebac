"""Figures over envs, as defined by Agarwal et al., 2021, "Deep Reinforcement Learning at the Edge of the Statistical
Precipice", and by their library rliable."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlrun.analysis.comparison import tested
from rlrun.analysis.curves import Array, Band
from rlrun.analysis.groups import Comparison, Group, Outcome, Pair, Ranking, by_seed, seed_means
from rlrun.analysis.results import Result
from rlrun.analysis.stats import ALPHA, estimate, same

RESAMPLES = 5000
MAX_DETAILED = 8  # methods that get curves and a probability of improvement
THRESHOLDS = np.linspace(0, 1, 101)
WINDOWS = 25  # of a sample-efficiency curve


@dataclass(frozen=True)
class Interval:
    """A figure and its 95% interval, which a single seed does not have."""

    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Scale:
    """The scores of one env that are normalised to 0 and to 1."""

    zero: float
    one: float
    shows_learning: bool  # whether some method ends better than every learning curve starts

    @classmethod
    def of(cls, ranking: Ranking) -> "Scale":
        """From the untrained score to the best final one.

        A scale between the worst and the best final score would blow up the noise among runs that all solve the env.
        """
        runs = [run for group in ranking.groups for run in group.runs]
        scores = [run.value for run in runs]
        starts = [run.start for run in runs if run.start is not None]
        untrained = [statistics.median(starts)] if starts else []
        worst, best = (max, min) if ranking.lower_is_better else (min, max)
        leader = best(group.value.mean for group in ranking.groups)
        shows_learning = bool(starts) and not same(best([leader, *starts]), best(starts))
        return cls(worst(scores + untrained), best(scores), shows_learning)

    def __call__(self, scores: Array | float) -> Array:
        """The normalised scores."""
        return (np.asarray(scores) - self.zero) / (np.inf if same(self.zero, self.one) else self.one - self.zero)


class Bootstrap:
    """The stratified bootstrap: each env's seeds are resampled on their own, and all envs weigh alike.

    Each figure is an array [1 + RESAMPLES, ...], whose first row is that of the seeds as they are.
    """

    def __init__(self, scores: Sequence[Array], rng: np.random.Generator) -> None:
        """`scores` has each env's [seeds]."""
        self.scores = scores
        self.pooled = np.concatenate(scores)
        self.has_spread = min(map(len, scores)) > 1
        self._env_weights = [
            np.vstack([np.ones(n), rng.multinomial(n, np.full(n, 1 / n), RESAMPLES)]) / n for n in map(len, scores)
        ]
        self._weights = np.hstack(self._env_weights) / len(scores)

    def iqm(self, pooled: Array | None = None) -> Array:
        """The mean of the middle half of all scores, or of other values of the same runs."""
        values = self.pooled if pooled is None else pooled
        order = np.argsort(values)
        cut = len(values) // 4 / len(values)
        shares = np.diff(np.cumsum(self._weights[:, order], axis=1).clip(cut, 1 - cut), axis=1, prepend=cut)
        return shares @ values[order] / (1 - 2 * cut)

    def optimality_gap(self) -> Array:
        """By how much the scores fall short of 1."""
        return self._weights @ np.maximum(1 - self.pooled, 0)

    def profile(self, thresholds: Array) -> Array:
        """The share of runs that score above each threshold."""
        return self._weights @ (self.pooled[:, None] > thresholds)

    def improvement(self, other: "Bootstrap") -> Array:
        """The chance that a run of ours beats one of `other` on the same env. A tie counts half."""
        chances = []
        for env, (ours, theirs) in enumerate(zip(self.scores, other.scores, strict=True)):
            wins = (np.sign(ours[:, None] - theirs) + 1) / 2
            chances.append((self._env_weights[env] @ wins * other._env_weights[env]).sum(axis=1))
        return np.mean(chances, axis=0)


@dataclass(frozen=True)
class Method:
    """One method's figures. Only the highest MAX_DETAILED have curves."""

    group: Group  # its runs with normalised scores, in the blocks of all envs
    scores: Mapping[str, Array]  # for each env, those of its seeds
    iqm: Interval
    optimality_gap: Interval
    profile: Band | None = None
    efficiency: Band | None = None


@dataclass(frozen=True)
class Improvement:
    """Two methods over all envs. `pair` tests their mean normalised scores."""

    pair: Pair
    probability: Interval | None  # that a run of `pair.a` beats one of `pair.b`
    iqms_agree: bool

    @property
    def differs(self) -> bool:
        """Whether the data shows that `pair.a` is higher."""
        return self.pair.differs and self.iqms_agree


@dataclass(frozen=True)
class Aggregate:
    """The figures over the envs on which every method has a result."""

    scales: Mapping[str, Scale]
    left_out: Mapping[str, Sequence[str]]  # the other envs, each with the methods that it lacks
    methods: Sequence[Method]  # highest IQM first
    improvements: Sequence[Improvement]
    in_steps: bool  # whether sample-efficiency curves go by env steps, or by the share of each env's training


def aggregate(comparison: Comparison) -> Aggregate | None:
    """None if there is no env on which every method has a result."""
    names = comparison.methods
    scales = {ranking.env: Scale.of(ranking) for ranking in comparison.rankings}
    table = {ranking.env: {group.method: group for group in ranking.groups} for ranking in comparison.rankings}
    left_out = {env: lacking for env, own in table.items() if (lacking := [name for name in names if name not in own])}
    envs = [env for env in table if env not in left_out]
    if not envs:
        return None
    rng = np.random.default_rng(0)
    samples = {name: Bootstrap([scales[env](_scores(table[env][name])) for env in envs], rng) for name in names}
    methods = [
        Method(
            _over_envs(name, table, scales, envs),
            dict(zip(envs, own.scores, strict=True)),
            _interval(own.iqm(), own.has_spread),
            _interval(own.optimality_gap(), own.has_spread),
        )
        for name, own in samples.items()
    ]
    methods.sort(key=lambda method: (-round(method.iqm.value, 9), -method.group.value.mean))

    runs = {env: [run for group in table[env].values() for run in group.runs] for env in envs}
    in_steps = len({run.budget for own in runs.values() for run in own}) == 1
    edges = _windows(runs, in_steps)
    for index, method in enumerate(methods[:MAX_DETAILED]):
        name = method.group.name
        sample = samples[name]
        efficiency = None
        if edges:
            curves = np.vstack([scales[env](_heights(table[env][name], edges[env])) for env in envs])
            ends = edges[envs[0]] / (1 if in_steps else edges[envs[0]][-1])
            figures = np.column_stack([sample.iqm(window) for window in curves.T])
            efficiency = _band((ends[1:] + ends[:-1]) / 2, figures, sample.has_spread)
        profile = _band(THRESHOLDS, sample.profile(THRESHOLDS), sample.has_spread)
        methods[index] = replace(method, profile=profile, efficiency=efficiency)
    return Aggregate({env: scales[env] for env in envs}, left_out, methods, _improvements(methods, samples), in_steps)


def _over_envs(
    name: str, table: Mapping[str, Mapping[str, Group]], scales: Mapping[str, Scale], envs: Sequence[str]
) -> Group:
    """A method as one group whose blocks are the envs, so that it is tested as any group is.

    An env that is left out counts as a broken block, in which a method without a result has lost every seed.
    """

    def blocks_on(env: str) -> list[Outcome]:
        group = table[env].get(name)
        example = group or next(iter(table[env].values()))
        return [
            ([replace(run, value=float(scales[env](run.value)), extremes=(0, 1)) for run in runs], list(lost))
            if group
            else ([], [*lost, *(run.seed for run in runs)])
            for runs, lost in [*zip(example.blocks, example.lost, strict=True), *example.broken]
        ]

    whole = []
    broken = []
    for env in table:
        blocks = blocks_on(env)
        count = len(table[env][name].blocks) if env in envs else 0
        whole += blocks[:count]
        broken += blocks[count:]
    runs = [block for block, _ in whole]
    return replace(
        table[envs[0]][name],
        label=name,
        name=name,
        blocks=runs,
        lost=[lost for _, lost in whole],
        broken=broken,
        value=estimate(by_seed(runs, "value")),
        area=None,
    )


def _improvements(methods: Sequence[Method], samples: Mapping[str, Bootstrap]) -> list[Improvement]:
    iqms = {method.group.name: method.iqm.value for method in methods}
    detailed = list(iqms)[:MAX_DETAILED]
    groups = sorted((method.group for method in methods), key=lambda group: -group.value.mean)
    found = []
    for pair in tested([Ranking("all envs", groups, ceiling=None)])[0].pairs:
        a = pair.a.name
        b = pair.b.name
        probability = None
        if a in detailed and b in detailed:
            probability = _interval(samples[a].improvement(samples[b]), samples[a].has_spread and samples[b].has_spread)
        found.append(Improvement(pair, probability, iqms[a] > iqms[b] or same(iqms[a], iqms[b])))
    return found


def _windows(runs: Mapping[str, Sequence[Result]], in_steps: bool) -> dict[str, Array]:
    """For each env, the edges of equal windows over the steps that all runs cover. Empty if a run lacks a curve."""
    ends = {
        env: min(run.curve.steps[-1] if run.curve and _shows_progress(run) else 0 for run in own)
        for env, own in runs.items()
    }
    shortest = min(ends.values())
    if shortest <= 0:
        return {}
    return {env: np.linspace(0, shortest if in_steps else end, WINDOWS + 1) for env, end in ends.items()}


def _shows_progress(run: Result) -> bool:
    """Whether it has a curve of the metric. One point, such as the final evaluation alone, is none."""
    return bool(run.curve and run.extremes and len(run.curve.steps) > 1)


def _scores(group: Group) -> Array:
    return seed_means(group.runs, [run.value for run in group.runs])


def _heights(group: Group, edges: Array) -> Array:
    return seed_means(group.runs, np.array([run.curve.means(edges) for run in group.runs if run.curve]))


def _bounds(figures: Array) -> Array:
    return np.quantile(figures[1:], [ALPHA / 2, 1 - ALPHA / 2], axis=0)


def _interval(figures: Array, has_spread: bool) -> Interval:
    low, high = _bounds(figures).tolist() if has_spread else (None, None)
    return Interval(float(figures[0]), low, high)


def _band(x: Array, figures: Array, has_spread: bool) -> Band:
    low, high = _bounds(figures) if has_spread else (None, None)
    return Band(x, figures[0], low, high)
