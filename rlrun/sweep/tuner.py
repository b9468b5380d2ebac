"""The search of one method on one env: its space, its trials, each on a seed of its own, and its winner."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rlrun.config.compose import Composed
from rlrun.config.overrides import literal, parse_single
from rlrun.config.schema import unused_settings
from rlrun.config.trees import flatten, select
from rlrun.config.user_code import load_object, with_absolute_paths
from rlrun.errors import UsageError
from rlrun.runs.code import CodeSource
from rlrun.sweep.jobs import invalid_job
from rlrun.sweep.ledger import Ledger
from rlrun.sweep.outcome import read_run
from rlrun.sweep.plan import Plan, make_plan
from rlrun.sweep.record import Job, Sources
from rlrun.sweep.search import EXAMPLE, Search, Space
from rlrun.sweep.surrogate import RANDOM_STARTS, late_mean, lost_below
from rlrun.sweep.trials import TrialResult

DEFAULT_RUNS = 32
MAX_RUNS = 1000
# Trials and their confirmation have seeds from here on, which no one lists by hand. Each `seed` has a block of them.
FIRST_SEED = 1_000_000
SEED_BLOCK = 10_000
SWEEPER = ("hydra/sweeper=optuna", "hydra/sweeper/sampler=noisy", f"hydra.sweeper.n_trials={DEFAULT_RUNS}")


@dataclass(frozen=True)
class Winner:
    """What a search recommends. Both kinds of shares are by key."""

    point: dict[str, Any]  # the values that are not the defaults
    importances: dict[str, float]  # of the scores' variation over the space
    contributions: dict[str, float]  # of the gain over the defaults, where those lie in the space


class Tuner:
    """Building one validates the space. `start` takes up the trials that a folder has, and `take` hands out more."""

    def __init__(self, overrides: Sequence[str], sources: Sources, code: CodeSource) -> None:
        self.plan = plan = make_plan([*SWEEPER, *overrides], sources)
        if not plan.is_search or plan.has_own_subdir:
            raise UsageError("Tuning chooses its own hydra/sweeper and hydra.sweep.subdir. Leave them out.")
        if "seed" in plan.swept:
            raise UsageError("Tuning never searches over seed: each trial gets a new one. Give one value, or none.")
        if key := next((key for key in ("env", "env.id") if key in plan.swept), None):
            raise UsageError(f"Scores of different envs do not compare, so {key} takes one value. See `rlrun study`.")
        self.default = plan.compose({})
        for line in () if plan.swept else list(_default_space(plan, self.default, code)):
            plan.add(line)
        if not plan.swept:
            raise UsageError(f"Every key of the default search space is fixed. Give ranges, such as {EXAMPLE}.")
        seed = self.default.config.seed
        plan.add(f"seed={seed}")
        self.first_seed = FIRST_SEED + SEED_BLOCK * seed
        self.space = Space(plan)
        self.runs: int = self.space.settings["n_trials"]
        if not 2 <= self.runs <= MAX_RUNS:
            raise UsageError(f"Tuning takes between 2 and {MAX_RUNS:,} runs, not {self.runs:,}.")
        # With more at once, fewer trials learn from the others.
        self.space.settings["n_jobs"] = self.space.settings["n_jobs"] or max(4, self.runs // 4)
        if "seed" in self.space.settings["sampler"]:
            self.space.settings["sampler"]["seed"] += seed
        self.samples = [self.default, *map(plan.compose, self.space.corners())]
        self.space.follow([sample.config.eval for sample in self.samples])
        self.mode: str = self.space.settings["direction"][:3]
        self.trials: list[Job] = []
        self._search: Search | None = None
        self._results: dict[str, tuple[float, float]] = {}

    def start(self, ledger: Ledger, folder: str, labels: Mapping[str, str]) -> None:
        """Find the current trials in `folder`. It writes nothing."""
        self._ledger = ledger
        self._labels = {**labels, "phase": "tuning"}
        self._places = [f"{folder}/{number}" for number in range(self.runs)]
        self._wanted = ledger.fingerprint(self.samples, repr(self.space.distributions))
        self.trials = list(filter(None, (ledger.find(place, self._wanted) for place in self._places)))
        # A fault is a result of its setting, unless no setting has worked. Any other failure is tried again.
        has_worked = any(job.succeeded for job in self.trials)
        self._unfinished = [job for job in self.trials if not (job.succeeded or (has_worked and self._faulted(job)))]

    def lacking(self) -> dict[str, str]:
        """By folder, the state of each trial that has yet to run."""
        done = {job.dir for job in self.trials} - {job.dir for job in self._unfinished}
        return {place: self._ledger.state(place, self._wanted) for place in self._places if place not in done}

    @property
    def is_over(self) -> bool:
        """Whether every trial has ended."""
        return len(self.trials) == self.runs and not self._unfinished and all(job.is_over for job in self.trials)

    @property
    def spent(self) -> int:
        """How many trials told something of their setting: not those that crashed for another reason."""
        return sum(job.succeeded or self._faulted(job) for job in self.trials)

    def take(self) -> Job | None:
        """The next trial, if one may start now. None does once the first few have all failed."""
        if self.is_over:
            return None
        if self._search is None:
            again = [self._enter(self._point(job.params), job.dir, ()) for job in self._unfinished]
            self.trials[:] = [job for job in self.trials if job not in self._unfinished] + again
            self._unfinished = []
            sweep = self._ledger.sweep
            first = self.default_point()
            self._search = Search(self.space, sweep, again, self._new_trial, self.trials, first, self._value)
        failures = sum(job.status == "failed" for job in self.trials)
        if failures >= RANDOM_STARTS and not any(job.succeeded for job in self.trials):
            return None
        return self._search.take()

    def winner(self) -> Winner | None:
        """The setting that the surrogate bets on, unless no trial has a result."""
        from rlrun.sweep.sampler import Axes

        trials = sorted(self.trials, key=lambda job: self._places.index(job.dir))
        trials.sort(key=lambda job: not job.succeeded)
        if not trials[0].succeeded:
            return None
        records = [read_run(self._ledger.sweep.run_dir(job)) for job in reversed(trials)]
        derived = {key: value for record in records for key, value in record.get("derived", {}).items()}
        axes = Axes(self.space.distributions, derived)
        points = [self._point(job.params) for job in trials]
        scores = [self._result(job)[1] for job in trials]
        best = points[axes.fit(points, scores).recommend()]
        model = axes.fit(points, scores, explaining=True)
        default = self.default_point()
        gains = model.contributions(*axes.places([default, best])).tolist() if default else []
        defaults = {key: (self._default_of(key), derived.get(key, self._default_of(key))) for key in best}
        changed = {key: value for key, value in best.items() if _value(key, value) not in defaults[key]}
        importances = dict(zip(best, model.importances().tolist(), strict=True))
        return Winner(changed, importances, dict(zip(best, gains, strict=False)))

    def _new_trial(self, point: Mapping[str, Any]) -> Job:
        taken = {job.dir for job in self.trials}
        job = self._enter(point, next(place for place in self._places if place not in taken), list(self._bar()))
        self.trials.append(job)
        return job

    def _enter(self, point: Mapping[str, Any], place: str, more: Sequence[str]) -> Job:
        point = {**point, "seed": self.first_seed + self._places.index(place)}
        try:
            job = self._ledger.job(self.plan, point, self._labels, more)
        except UsageError as error:
            job = invalid_job(self.plan, 0, point, error)
        return self._ledger.enter(self.plan, job, place, self._wanted)

    def _bar(self) -> Iterator[str]:
        """The override that ends a plainly lost trial. The trial applies it itself, so it works under any launcher."""
        if self.default.config.eval.mode != self.mode or "total_steps" in self.plan.swept:
            return
        results = [self._result(job) for job in self.trials if job.succeeded]
        bar = lost_below([halfway for halfway, _ in results], [score for _, score in results])
        if bar is not None and math.isfinite(bar):
            yield f"trainer.must_reach={bar if self.mode == 'max' else -bar!r}"

    def _result(self, job: Job) -> tuple[float, float]:
        """An ended trial's best evaluation by half time, and its score. Higher is better for both."""
        if job.dir not in self._results:
            sweep = self._ledger.sweep
            trial = TrialResult.read(sweep, job, self.mode)
            if trial is None or trial.metric.cut_episodes(trial.validation):
                return -math.inf, -math.inf
            sign = 1 if self.mode == "max" else -1
            curve = trial.curve(sweep)
            early = [sign * value for step, value in curve if step <= job.total_steps / 2]
            self._results[job.dir] = max(early, default=-math.inf), sign * late_mean(curve)
        return self._results[job.dir]

    def _value(self, trial: TrialResult) -> float:
        return late_mean(trial.curve(self._ledger.sweep))

    def _faulted(self, job: Job) -> bool:
        is_invalid = not job.name
        return job.status == "failed" and (is_invalid or bool(read_run(self._ledger.sweep.run_dir(job)).get("fault")))

    def _point(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {key: params[key] for key in self.space.distributions}

    def _default_of(self, key: str) -> Any:
        return self.default.choices.get(key) or select(dataclasses.asdict(self.default.config), key)

    def default_point(self) -> dict[str, Any] | None:
        """The defaults as a point of the space, if they lie in it."""
        point = {}
        for key, distribution in self.space.distributions.items():
            value = self._default_of(key)
            if hasattr(distribution, "choices"):
                matches = [choice for choice in distribution.choices if _value(key, choice) == value]
            else:
                is_inside = type(value) in (int, float) and distribution.low <= value <= distribution.high
                is_on_grid = is_inside and not (distribution.step and (value - distribution.low) % distribution.step)
                matches = [value] * is_on_grid
            if not matches:
                return None
            point[key] = matches[0]
        return point


def _value(key: str, given: Any) -> Any:
    """Optuna's choices are override text."""
    return parse_single(f"{key}={given}").value()


def _default_space(plan: Plan, default: Composed, code: CodeSource) -> Iterator[str]:
    """The algorithm's space as overrides, without the keys that the user has fixed or that would have no effect."""
    config = with_absolute_paths(default.config)
    space: Any = None
    if config.algo.kind == "custom":
        with code.snapshot(config).in_use():
            space = getattr(load_object(config.algo.part[0], "algo.id"), "search_space", None)
    space = space or config.algo.search_space(config)
    if not isinstance(space, Mapping) or not all(isinstance(one, str | list | tuple) for one in space.values()):
        raise UsageError("algo.id: search_space must map keys to lists of values, or to text such as 'interval(0,1)'.")
    fixed = plan.drafter.draft(plan.overrides({})).typed
    present = flatten(dataclasses.asdict(default.config))
    for key, sweep in space.items():
        if key in fixed or unused_settings(config, [key]):
            continue
        if isinstance(sweep, str):
            yield f"{key}={sweep}"
            continue
        # A null is tried as it is, since only a run can derive its value from the env.
        tried = [*sweep, present[key]] if key in present and present[key] not in sweep else sweep
        listed = dict.fromkeys(map(literal, tried))
        if len(valid := [text for text in listed if _is_valid(plan, f"{key}={text}")]) > 1:
            yield f"{key}={','.join(valid)}"


def _is_valid(plan: Plan, line: str) -> bool:
    with contextlib.suppress(UsageError):
        return bool(plan.compose({}, [line]))
    return False
