"""Optuna proposes each next job.

The sweep's record is the study's history, so a search continues wherever its folder is. Trials start as
slots come free, with no batch to wait for.
"""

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

EXAMPLE = "'optim.lr=tag(log,interval(1e-4,1e-2))' algo.epochs=2,4,8"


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
        self.sampler(0)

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

    def sampler(self, trial: int) -> Any:
        """Each trial seeds a sampler of its own, so that a resumed search does not repeat its first draws."""
        arguments = dict(self.settings["sampler"])
        try:
            if arguments.get("seed") is not None:
                arguments["seed"] = (arguments["seed"] * 1_000_003 + trial) % 2**32
            return get_class(arguments.pop("_target_"))(**arguments)
        except Exception as error:
            raise UsageError(f"Cannot build hydra.sweeper.sampler: {error}") from error

    def stored_study(self, default_name: str) -> Any:
        """The study at `hydra.sweeper.storage`, if one is set."""
        if not (storage := self.settings["storage"]):
            return None
        name, direction = self.settings["study_name"] or default_name, self.settings["direction"]
        try:
            return self.optuna.create_study(storage=storage, study_name=name, direction=direction, load_if_exists=True)
        except Exception as error:
            raise UsageError(f"Cannot open hydra.sweeper.storage ({type(error).__name__}).") from error

    def _distribution(self, entry: Override) -> Any:
        kinds, sweep = self.optuna.distributions, entry.value()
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
    """Hands out the trials that an interruption left, then new ones, which `new_job` adds to the sweep."""

    def __init__(
        self, space: Space, sweep: Sweep, unfinished: list[Job], new_job: Callable[[Mapping[str, Any]], Job]
    ) -> None:
        self._space = space
        self._sweep = sweep
        self._unfinished = list(unfinished)
        self._new_job = new_job
        self._taken: list[Job] = []
        self._stored = space.stored_study(sweep.group)

    def take(self) -> Job | None:
        settings, jobs = self._space.settings, self._sweep.jobs
        self._taken = [job for job in self._taken if job.status in ("queued", "running")]
        if len(self._taken) >= (settings["n_jobs"] or math.inf):
            return None
        job = self._unfinished.pop(0) if self._unfinished else None
        while job is None or job.status == "failed":  # an invalid point has failed without running
            failures = sum(job.status == "failed" for job in jobs)
            if len(jobs) >= settings["n_trials"] or failures > settings["max_failure_rate"] * settings["n_trials"]:
                return None
            job = self._new_job(self._propose())
        self._taken.append(job)
        return job

    def best(self) -> Job | None:
        self._store()
        sign = 1 if self._space.settings["direction"] == "maximize" else -1
        scored = [job for job in self._sweep.jobs if job.score is not None]
        return max(scored, key=lambda job: sign * (job.score or 0.0), default=None)

    def _propose(self) -> dict[str, Any]:
        space, optuna = self._space, self._space.optuna
        study = optuna.create_study(direction=space.settings["direction"], sampler=space.sampler(len(self._sweep.jobs)))
        others = self._store()
        study.add_trials([*others, *map(self._trial, self._sweep.jobs)])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return dict(study.ask(space.distributions).params)

    def _trial(self, job: Job) -> Any:
        states = self._space.optuna.trial.TrialState
        # A sampler learns nothing from a FAIL trial and would keep returning there. PRUNED ranks last.
        without_value = states.PRUNED if job.is_over else states.RUNNING
        return self._space.optuna.trial.create_trial(
            state=without_value if job.score is None else states.COMPLETE,
            value=job.score,
            params=job.params,
            distributions=self._space.distributions,
            user_attrs={"sweep": self._sweep.group, "job": job.number},
        )

    def _store(self) -> list[Any]:
        """Copy ended trials to the user's storage, and give the trials that other sweeps left there."""
        if self._stored is None:
            return []
        trials = self._stored.get_trials(deepcopy=False)
        ours = {t.user_attrs["job"] for t in trials if t.user_attrs.get("sweep") == self._sweep.group}
        self._stored.add_trials(self._trial(j) for j in self._sweep.jobs if j.is_over and j.number not in ours)
        return [
            trial
            for trial in trials
            if trial.user_attrs.get("sweep") != self._sweep.group and trial.distributions == self._space.distributions
        ]


def _ends(distribution: Any) -> list[Any]:
    if hasattr(distribution, "choices"):
        return list(distribution.choices)
    low, high = distribution.low, distribution.high
    if isinstance(low, int):
        return [low, high]
    # An interval may touch a bound that the key excludes, as interval(0,1) does, since no draw lands on it.
    margin = (high - low) * 1e-9
    return [(low + high) / 2, low + margin, high - margin]
