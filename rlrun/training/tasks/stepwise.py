"""What all envs that are stepped one decision at a time share: copies for training, checking and evaluation."""

import contextlib
import copy
import dataclasses
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from rlrun.algos.policy_gradient import PolicyGradient
from rlrun.algos.ranks import Ranks
from rlrun.collect.collector import Collector
from rlrun.collect.rollout import Rollout
from rlrun.collect.step_collector import Horizon, StepCollector
from rlrun.config.memory import check_memory
from rlrun.config.resources import usable_cores
from rlrun.config.schema import Config
from rlrun.config.sections.algo import AlgoConfig
from rlrun.config.sections.env import EnvConfig
from rlrun.diagnosis.determinism import can_share_a_process
from rlrun.diagnosis.env_checks import shadowed_time_limit
from rlrun.diagnosis.lab import SpareCopies
from rlrun.diagnosis.matches import Round, Side
from rlrun.diagnosis.seen import SeenData
from rlrun.diagnosis.wrapper_statistics import refuse_running_statistics
from rlrun.envs.access import refuse_same_object
from rlrun.envs.drivers.workers import Workers
from rlrun.envs.group import EnvGroup, Episode, FaultPolicy, Make, Seeds
from rlrun.envs.info import InfoReader, may_give_flag
from rlrun.envs.reader import GymReader, MakeReader
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.envs.wrappers.score import Scoring
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic, Fault, Warn
from rlrun.runs.folder import RunFolder
from rlrun.seeding import derive_seed, generator
from rlrun.training.memory import check_memory_for
from rlrun.training.tasks.eval_spaces import check_spaces
from rlrun.training.tasks.evaluator import Evaluator
from rlrun.training.tasks.task import Actors, EvalRequest, Evaluation, Task

MANY_COPIES = 256
EVALUATING = ("validation", "test", "verdict", "video")


class StepTask(Task):
    """A kind of env that is stepped, with a group of copies for each purpose.

    A `purpose` is train, check, validation (during training), test (at the end), verdict or video.
    """

    held_out_hint = "Give the evaluation's env other data through eval.env.kwargs, such as eval.env.kwargs.split=test."

    def __init__(self, config: Config, ranks: Ranks, warn: Warn) -> None:
        super().__init__(config, ranks, warn)
        self._open: dict[str, EnvGroup] = {}
        self.evaluator = Evaluator(self)
        self.compiled: StepCollector | None = None  # training's collector, if it may speed up evaluations
        self.infos = InfoReader(config.env.info_reductions, warn)
        self._build_seconds = 0.0  # of one training copy
        self._workers = 0  # for env.workers=null, once it is known
        if config.eval.env:
            self.return_names = ("return in eval.env", "return in training's env")

    @abstractmethod
    def maker(self, purpose: str) -> Callable[[], Any]:
        """What builds one env. For `video`, its render() returns RGB frames."""

    @property
    def may_read_data(self) -> bool:
        """Whether its episodes may come from a data set, which an evaluation could replay."""
        return True

    def in_workers(self, make: Make, purpose: str, timeout: float, size: int | None) -> Workers:
        """What builds copies in worker processes. `size` is env.workers."""
        size = size or self._default_workers()
        return Workers(make, timeout, 1 if purpose == "check" else size, shared=size < self.config.env.num_envs)

    def _default_workers(self) -> int:
        """One for each core, or for each copy where a trial does not show that they can share."""
        env: Any = self.config.env
        if not self._workers:
            self._workers = max(usable_cores() // self.ranks.size, 1)  # already now, since the trial asks too
            if self._workers < env.num_envs and not can_share_a_process(self._spare_copy):
                self._workers = env.num_envs
                check_memory(dataclasses.replace(self.config, env=dataclasses.replace(env, workers=env.num_envs)))
        return self._workers

    def _spare_copy(self) -> EnvGroup:
        return self.make_group("check", 1, self.seeds("check", 1), FaultPolicy())

    def env_config(self, purpose: str) -> EnvConfig:
        """The env's keys for a purpose, with eval.env applied to an evaluation's."""
        return self.config.env.for_evaluation(self.config.eval.env if purpose in EVALUATING else {})

    def make_group(self, purpose: str, count: int, seeds: Seeds, faults: FaultPolicy) -> EnvGroup:
        """A new group of `count` copies, which the caller closes."""
        return EnvGroup(self.maker(purpose), count, seeds, faults, reader=self.reader)

    @property
    def reader(self) -> MakeReader:
        """What reads an env with one agent."""
        return partial(GymReader, max_action_range=self.config.model.max_action_range)

    def group(self, purpose: str, count: int) -> EnvGroup:
        """Built at first use, and kept until `close`."""
        if purpose not in self._open:
            guards = self.config.guards
            faults = FaultPolicy(guards.enabled, guards.max_env_resets * (guards.on_env_fault == "reset"), self.warn)
            differs = purpose in EVALUATING and bool(self.config.eval.env)
            started = time.monotonic()
            try:
                envs = self._open[purpose] = self.make_group(purpose, count, self.seeds(purpose, count), faults)
            except UsageError as error:
                raise UsageError(f"With eval.env: {error}") if differs else error from error.__cause__
            if purpose == "train":
                self._build_seconds = (time.monotonic() - started) / (1 if envs.parallel else len(envs.built()))
            if purpose not in EVALUATING:
                refuse_same_object([env for own in self._open.values() for env in own.built()], self.config.env.label)
            envs.infos = self.infos
            envs.scoring = Scoring(self.config.env.reports_wrapped_return)
            if differs:
                check_spaces(self.specs, envs.specs)
        return self._open[purpose]

    def envs(self, evaluation: bool) -> EnvGroup:
        """The copies that train, or those of the validations."""
        count = self.config.env.num_envs
        if evaluation:
            return self.group("validation", min(self.eval_request(final=False).episodes or 1, count))
        return self.group("train", count)

    def check_new_run(self) -> None:
        """Refuse wrappers whose running statistics no checkpoint would hold, and name limits that limit nothing."""
        envs = self.envs(evaluation=False)
        algo = self.config.algo
        if algo.max_episode_steps != AlgoConfig.max_episode_steps and not self._waits_for_episodes(envs):
            raise UsageError(
                f"algo.max_episode_steps bounds the wait for whole episodes, and algo={algo.name} does not wait for "
                f"them. To cut episodes short, give the env a time limit, as in "
                f"env.kwargs.max_episode_steps={algo.max_episode_steps}."
            )
        refuse_running_statistics(envs, self._spare_copy)
        for record in shadowed_time_limit(envs, "env"):
            self.warn(record)
        if self.config.eval.env and self.ranks.rank == 0:
            for record in shadowed_time_limit(self.envs(evaluation=True), "eval.env"):
                self.warn(record)
            seeds = self.seeds("check", 1)
            refuse_running_statistics(
                self.envs(evaluation=True), lambda: self.make_group("validation", 1, seeds, FaultPolicy())
            )

    def trained_in(self, folder: RunFolder) -> None:
        """Take over the run's info flags, and repeat its warning of lost statistics."""
        self.infos.add_flags((folder.record.get("eval") or {}).get("info_flags", ()))
        for warning in folder.record.get("warnings", ()):
            if warning["code"] == "wrapper_statistics":
                self.warn(Diagnostic.from_dict(warning | {"step": None}))

    def check_evaluation(self) -> None:
        """Build the env of eval.env now, which checks its spaces. A flag that eval.metric names is 0 until it comes."""
        if self.config.eval.env:
            self.envs(evaluation=True)
        _, is_info, key = self.config.eval.metric.partition("eval/info/")
        if is_info and self.envs(evaluation=True).apply(0, partial(may_give_flag, key)):
            self.infos.add_flags([key])

    def state_dict(self) -> dict[str, Any]:
        """The evaluator's state, and the validation envs' own."""
        kept = self._open["validation"].between_episodes() if "validation" in self._open else []
        return self.evaluator.state_dict() | ({"envs": kept} if any(kept) else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        self.evaluator.load_state_dict(state)
        if "envs" in state:
            self.envs(evaluation=True).load_between_episodes(state["envs"])

    @cached_property
    def seen(self) -> SeenData:
        """What the weights were trained and chosen on."""
        return SeenData(self.specs, hashed=self.may_read_data)

    def note_rollouts(self, rollouts: Mapping[str, Rollout], steps: int) -> None:
        """Remember their observations."""
        self.seen.add(rollouts, steps)

    def seen_data(self) -> Any:
        """The observations' ranges and hashes."""
        return self.seen.state_dict()

    def check_weights(self, checkpoint: Mapping[str, Any], run: Path) -> None:
        """Take over what stored weights have seen."""
        if isinstance(seen := checkpoint.get("seen_data"), Mapping):  # another kind of task may have written it
            self.seen.update(seen)

    def seeds(self, stream: str, count: int) -> Seeds:
        """The episodes' seeds for a group of `count` copies, which differ for each `stream`."""
        seed = self.config.seed
        rank = self.ranks.rank
        return lambda index, episode: derive_seed(seed, stream, rank, episode * count + index)

    @cached_property
    def specs(self) -> dict[str, PolicySpec]:
        """Read from training's copies."""
        return self.envs(evaluation=False).specs

    def check_memory(self) -> None:
        """With many copies, check the sizes on one before all are built."""
        if self.config.env.num_envs > MANY_COPIES:  # one copy tells the sizes, and all would take long to build
            check_memory_for(self.config, self.group("check", 1).specs)
            self.close_group("check")
        super().check_memory()

    def collector(self, actors: Actors) -> Collector:
        """Steps training's copies for algo.rollout_steps, or to their episodes' ends."""
        envs = self.envs(evaluation=False)
        algo = self.config.algo
        if envs.delayed_rewards and algo.whole_episodes is False:
            raise UsageError("This env gives its rewards when an episode ends, so it needs algo.whole_episodes=true.")
        first = next(iter(actors.values()))
        beta = first.noise_beta if isinstance(first, PolicyGradient) else None
        horizon = Horizon(algo.rollout_length, self._waits_for_episodes(envs), algo.max_episode_steps, beta)
        return StepCollector(envs, actors, horizon, self.generator("actions"))

    def _waits_for_episodes(self, envs: EnvGroup) -> bool:
        return self.config.algo.needs_whole_episodes or envs.delayed_rewards

    def probe(self, actors: Actors, steps: int) -> dict[str, Rollout]:
        """`steps` steps of a spare copy."""
        envs = self.group("check", 1)
        try:
            collector = StepCollector(envs, actors, Horizon(steps, False, steps), generator(self.config.seed, "check"))
            collector.start()
            return collector.collect().rollouts
        except Fault as fault:
            fault.evidence["purpose"] = "check"  # so that its replay builds the same kind of env
            raise
        finally:
            self.close_group("check")

    def evaluate(self, actors: Actors, request: EvalRequest) -> Evaluation:
        """See `Evaluator`."""
        return self.evaluator.evaluate(actors, request)

    def play_round(self, actors: Actors, side: Side, match: Round) -> Sequence[Episode]:
        """See `Evaluator`."""
        return self.evaluator.play_round(actors, side, match)

    def film(self, actors: Actors) -> tuple[list[np.ndarray], float]:
        """See `Evaluator`."""
        return self.evaluator.film(actors)

    def summary(self, result: Mapping[str, Any]) -> list[str]:
        """With the evaluation's caveats."""
        first, *rest = super().summary(result)
        return [first, *self.evaluator.caveats(result), *rest]

    @contextlib.contextmanager
    def twin(self) -> Iterator[Self]:
        """It builds new envs, since those that have played may have moved on through their data."""
        twin = copy.copy(self)
        twin.warn = lambda _: None
        twin._open = {}
        twin.evaluator = Evaluator(twin)
        twin.seen = SeenData(self.specs, hashed=False)
        twin.infos = InfoReader(self.config.env.info_reductions)
        twin.infos.add_flags(self.infos.flags)
        with contextlib.closing(twin):
            yield twin

    def time_limit(self) -> int | None:
        """That of training's copies."""
        return self.envs(evaluation=False).time_limit

    def spare_copies(self) -> SpareCopies | None:
        """Single copies like training's."""
        return SpareCopies(self._spare_copy, self.envs(evaluation=False).parallel, self._build_seconds)

    def close_group(self, purpose: str) -> None:
        """Close an open group, which `group` then builds anew."""
        self._open.pop(purpose).close()

    def close(self) -> None:
        """Close every group."""
        while self._open:
            self._open.popitem()[1].close()
