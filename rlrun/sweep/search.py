"""Optuna proposes each next job.

The sweep's record is the study's history, so a search continues wherever its folder is. Trials start as
slots come free, with no batch to wait for.
"""

import inspect
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from hydra.utils import get_class

from rlrun.config.sections.run import EvalConfig
from rlrun.errors import UsageError, require
from rlrun.sweep.plan import Plan, values
from rlrun.sweep.record import Job, Sweep
from rlrun.sweep.trials import Best, TrialResult, choose

EXAMPLE = "'optim.lr=tag(log,interval(1e-4,1e-2))' algo.epochs=2,4,8"
STARTUP = "n_startup_trials"


class Space:
    """The swept keys as Optuna distributions, and the sweeper's settings, checked."""

    def __init__(self, plan: Plan) -> None:
        self.optuna = require("optuna", "optuna", "hydra/sweeper=optuna")
        self.optuna.logging.set_verbosity(self.optuna.logging.ERROR)
        self.settings = settings = dict(plan.sweeper)
        if not plan.swept:
            raise UsageError(f"A search needs keys to tune, such as {EXAMPLE}.")
        if settings["direction"] not in ("maximize", "minimize"):
            raise UsageError(f"hydra.sweeper.direction is maximize or minimize, not {settings['direction']}.")
        for key, count in (("n_trials", settings["n_trials"]), ("n_jobs", settings["n_jobs"])):
            if (type(count) is not int or count < 1) and (key, count) != ("n_jobs", None):
                raise UsageError(f"hydra.sweeper.{key} must be a whole number of at least 1, not {count}.")
        if not (isinstance(rate := settings["max_failure_rate"], int | float) and 0 <= rate <= 1):
            raise UsageError(f"hydra.sweeper.max_failure_rate must be between 0 and 1, not {rate}.")
        self.distributions = {key: self._distribution(entry) for key, entry in plan.swept.items()}
        self._check_sampler()

    def corners(self) -> Iterator[dict[str, Any]]:
        """Points to validate: a middling one, and from there each key's choices or ends."""
        ends = {key: _ends(distribution) for key, distribution in self.distributions.items()}
        middle = {key: candidates[0] for key, candidates in ends.items()}
        yield middle
        yield from ({**middle, key: value} for key, candidates in ends.items() for value in candidates[1:])

    def follow(self, evaluations: Sequence[EvalConfig]) -> None:
        """Take the direction from the `eval` sections of the corners."""
        if len({(one.metric, one.mode) for one in evaluations}) > 1:
            raise UsageError("A search ranks all its trials by one measure, so eval.metric and eval.mode cannot vary.")
        if evaluations[0].mode == "min":
            self.settings["direction"] = "minimize"
        if "eval.episodes" in self.distributions and any(one.episodes == 0 for one in evaluations):
            raise UsageError("A search ranks its trials on eval.episodes validation episodes, so it cannot be 0.")

    def new_study(self) -> Any:
        """An empty study in memory, with a new sampler."""
        arguments = dict(self.settings["sampler"])
        kind = get_class(arguments.pop("_target_"))
        if not issubclass(kind, self.optuna.samplers.TPESampler) and STARTUP not in inspect.signature(kind).parameters:
            arguments.pop(STARTUP, None)  # the default preset's, under another `_target_`
        with warnings.catch_warnings(action="ignore"):  # most samplers call themselves experimental
            sampler = kind(**arguments)
        return self.optuna.create_study(direction=self.settings["direction"], sampler=sampler)

    def ask(self, study: Any) -> Any:
        """The study's next trial."""
        with warnings.catch_warnings(action="ignore"):
            return study.ask(self.distributions)

    def _check_sampler(self) -> None:
        samplers = self.optuna.samplers
        try:
            study = self.new_study()
            if isinstance(study.sampler, samplers.GridSampler | samplers.BruteForceSampler):
                raise ValueError("it ends a study by itself. For a full grid, leave out hydra/sweeper=optuna")
            for value in range(3):  # some import their packages only once there are results
                study.tell(self.ask(study), value)
        except Exception as error:
            raise UsageError(f"Cannot use hydra.sweeper.sampler: {error}") from error

    def stored_study(self, default_name: str) -> Any:
        """The study at `hydra.sweeper.storage`, if one is set."""
        if not (storage := self.settings["storage"]):
            return None
        name = self.settings["study_name"] or default_name
        direction = self.settings["direction"]
        try:
            return self.optuna.create_study(storage=storage, study_name=name, direction=direction, load_if_exists=True)
        except Exception as error:
            raise UsageError(f"Cannot open hydra.sweeper.storage ({type(error).__name__}).") from error

    def _distribution(self, entry: Override) -> Any:
        kinds = self.optuna.distributions
        sweep = entry.value()
        try:
            if isinstance(sweep, IntervalSweep):
                whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
                kind = kinds.IntDistribution if whole else kinds.FloatDistribution
                return kind(sweep.start, sweep.end, log="log" in sweep.tags)
            if isinstance(sweep, RangeSweep) and isinstance(span := sweep.range(), range) and span:
                return kinds.IntDistribution(*sorted((span[0], span[-1])), step=abs(span.step))
        except ValueError as error:
            raise UsageError(f"Cannot search {entry.input_line}: {error}") from error
        return kinds.CategoricalDistribution(list(dict.fromkeys(values(entry))))


class Search:
    """Hands out the trials that an interruption left, then new ones, which `new_job` adds to `jobs`."""

    def __init__(
        self,
        space: Space,
        sweep: Sweep,
        unfinished: list[Job],
        new_job: Callable[[Mapping[str, Any]], Job],
        jobs: list[Job],
        first: Mapping[str, Any] | None = None,
        value_of: Callable[[TrialResult], float | None] = lambda trial: trial.value,
    ) -> None:
        """`jobs` are those of the sweep's that belong to this search. `first` is the point to begin with."""
        self._value_of = value_of
        self._jobs = jobs
        self._space = space
        self._sweep = sweep
        self._unfinished = list(unfinished)
        self._new_job = new_job
        self._stored = space.stored_study(sweep.group)
        self._study = space.new_study()
        self._open: dict[int, tuple[Job, Any]] = {}  # the study's trials that await a result, by their job's number
        self._results: list[TrialResult] = []
        self._failures = 0
        self._imported: set[int] = set()  # the numbers of the stored trials that the study has
        self._exported: set[int] = set()  # the numbers of the jobs that the storage has
        self._read_storage()
        for job in jobs:
            self._replay(job)
        if first and not jobs:
            self._study.enqueue_trial(first)

    def take(self) -> Job | None:
        """The next job to run, if one may start now."""
        settings = self._space.settings
        self._tell_results()
        if len(self._open) - len(self._unfinished) >= (settings["n_jobs"] or math.inf):
            return None
        if self._unfinished:
            return self._unfinished.pop(0)
        allowed_failures = settings["max_failure_rate"] * settings["n_trials"]
        while len(self._jobs) < settings["n_trials"] and self._failures <= allowed_failures:
            self._read_storage()
            asked = self._space.ask(self._study)
            job = self._new_job(asked.params)
            self._open[job.number] = job, asked
            if job.status != "failed":  # an invalid point has failed without running
                return job
            self._tell_results()
        return None

    def best(self) -> Best | None:
        """The best trial so far."""
        self._tell_results()
        return choose(sorted(self._results, key=lambda trial: trial.job.number))

    def _replay(self, job: Job) -> None:
        """Put an earlier start's job into the study. Asking once moves the sampler on, so that it repeats no point."""
        self._study.tell(self._space.ask(self._study), state=self._space.optuna.trial.TrialState.FAIL)
        self._study.enqueue_trial(job.params)
        self._open[job.number] = job, self._space.ask(self._study)
        self._tell_results()

    def _tell_results(self) -> None:
        states = self._space.optuna.trial.TrialState
        for job, asked in list(self._open.values()):
            if job.status in ("queued", "running") or (not job.is_over and job in self._unfinished):
                continue
            del self._open[job.number]
            asked.set_user_attr("sweep", self._sweep.group)
            asked.set_user_attr("job", job.number)
            result = TrialResult.read(self._sweep, job, self._space.settings["direction"][:3])
            if result:
                self._results.append(result)
                asked.set_user_attr("derived", result.derived)
            self._failures += job.status == "failed"
            if result and not result.metric.cut_episodes(result.validation):
                told = self._study.tell(asked, self._value_of(result))
            else:
                # A sampler learns nothing from a FAIL trial and would keep returning there. PRUNED ranks last.
                told = self._study.tell(asked, state=states.PRUNED if job.is_over else states.FAIL)
            if self._stored is not None and job.is_over and job.number not in self._exported:
                self._stored.add_trial(told)

    def _read_storage(self) -> None:
        """Learn from the trials that other sweeps have left in the user's storage, and note which of ours it has."""
        for trial in [] if self._stored is None else self._stored.get_trials(deepcopy=False):
            if trial.user_attrs.get("sweep") == self._sweep.group:
                self._exported.add(trial.user_attrs["job"])
            elif trial.number not in self._imported and trial.state.is_finished():
                self._imported.add(trial.number)
                if trial.distributions == self._space.distributions:
                    self._study.add_trial(trial)


def _ends(distribution: Any) -> list[Any]:
    if hasattr(distribution, "choices"):
        return list(distribution.choices)
    low = distribution.low
    high = distribution.high
    if isinstance(low, int):
        return [low, high]
    # An interval may touch a bound that the key excludes, as interval(0,1) does, since no draw lands on it.
    margin = (high - low) * 1e-9
    return [(low + high) / 2, low + margin, high - margin]
