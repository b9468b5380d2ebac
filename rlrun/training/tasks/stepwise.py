"""What all envs that are stepped one decision at a time share: copies for training, checking and evaluation."""

import contextlib
import copy
import dataclasses
import functools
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
from rlrun.collect.episodes import EpisodeLimit, collect_episodes, play_episodes
from rlrun.collect.random_play import RandomActor
from rlrun.collect.rollout import Rollout
from rlrun.collect.step_collector import Horizon, StepCollector
from rlrun.config.memory import check_memory
from rlrun.config.resources import usable_cores
from rlrun.config.schema import Config
from rlrun.config.sections.algo import AlgoConfig
from rlrun.config.sections.env import EnvConfig
from rlrun.config.user_code import describe
from rlrun.diagnosis.determinism import can_share_a_process, refuse_one_instance
from rlrun.diagnosis.env_checks import shadowed_time_limit
from rlrun.diagnosis.lab import SpareCopies
from rlrun.diagnosis.matches import Round, Side
from rlrun.diagnosis.overlap import REMEMBERED, SeenObservations, Start, walks_in_order
from rlrun.diagnosis.ranges import ObservationRanges
from rlrun.diagnosis.wrapper_statistics import refuse_running_statistics
from rlrun.envs.drivers.workers import Workers
from rlrun.envs.group import EnvGroup, Episode, FaultPolicy, Make, Seeds
from rlrun.envs.info import InfoReader, by_key, may_give_flag
from rlrun.envs.reader import GymReader, MakeReader
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.envs.wrappers.score import Scoring
from rlrun.errors import UsageError, install_hint
from rlrun.guards.diagnostics import Diagnostic, Fault, Warn
from rlrun.runs.folder import RunFolder
from rlrun.seeding import derive_seed, generator
from rlrun.training.memory import check_memory_for
from rlrun.training.tasks.eval_spaces import check_spaces
from rlrun.training.tasks.task import Actors, EvalRequest, Evaluation, Task

# A time limit up to this is the length of an evaluation's episodes. A longer one may stand for "never".
LONGEST_TIME_LIMIT = 200_000
# Without such a limit, an episode that does not end counts this many steps. An evaluation first waits for the end of
# one: for as long as a copy trains, within these bounds, and briefly once an episode has not ended.
ENDLESS_STEPS = 5_000
LEAST_PATIENCE = 200_000
MOST_PATIENCE = 1_000_000
SHORT_PATIENCE = 20_000
# By default, a validation of long episodes plays only as many as fit into this share of the steps between two.
LONG_EPISODE = 1_000
VALIDATION_SHARE = 0.5
LEAST_VALIDATED = 2
LONG_ROUND = 3  # such episodes in a round of the verdict
MANY_COPIES = 256
MAX_FRAMES = 1_000
EVALUATING = ("validation", "test", "verdict", "video")


class StepTask(Task):
    """A kind of env that is stepped, with a group of copies for each purpose.

    A `purpose` is train, check, validation (during training), test (at the end), verdict or video.
    """

    held_out_hint = "Give the evaluation's env other data through eval.env.kwargs, such as eval.env.kwargs.split=test."

    def __init__(self, config: Config, ranks: Ranks, warn: Warn) -> None:
        super().__init__(config, ranks, warn)
        self._open: dict[str, EnvGroup] = {}
        self.training: StepCollector | None = None  # training's collector, if it may speed up evaluations
        self._build_seconds = 0.0  # of one training copy
        self._workers = 0  # for env.workers=null, once it is known
        self._limits: dict[str, EpisodeLimit] = {}  # by purpose, as its latest evaluation left it
        self._validated_length: float | None = 0.0  # of the last validation's episodes; None plays them all
        self._observations = SeenObservations()
        self._infos = InfoReader(config.env.info_reductions, warn)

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
        return self.make_group("check", 1, self._seeds("check", 1), FaultPolicy())

    def env_config(self, purpose: str) -> EnvConfig:
        """The env's keys for a purpose, with eval.env applied to an evaluation's."""
        return self.config.env.for_evaluation(self.config.eval.env if purpose in EVALUATING else {})

    def make_group(self, purpose: str, count: int, seeds: Seeds, faults: FaultPolicy) -> EnvGroup:
        """A new group of `count` copies, which the caller closes."""
        return EnvGroup(self.maker(purpose), count, seeds, faults, reader=self.reader)

    @property
    def reader(self) -> MakeReader:
        """What reads an env with one agent."""
        return functools.partial(GymReader, max_action_range=self.config.model.max_action_range)

    def group(self, purpose: str, count: int) -> EnvGroup:
        """Built at first use, and kept until `close`."""
        if purpose not in self._open:
            guards = self.config.guards
            faults = FaultPolicy(guards.enabled, guards.max_env_resets * (guards.on_env_fault == "reset"), self.warn)
            differs = purpose in EVALUATING and bool(self.config.eval.env)
            started = time.monotonic()
            try:
                envs = self._open[purpose] = self.make_group(purpose, count, self._seeds(purpose, count), faults)
            except UsageError as error:
                raise UsageError(f"With eval.env: {error}") if differs else error from error.__cause__
            if purpose == "train":
                self._build_seconds = (time.monotonic() - started) / (1 if envs.parallel else len(envs.built()))
            if purpose not in EVALUATING:
                refuse_one_instance(self._open.values(), self.config.env.label)
            envs.infos = self._infos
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
            seeds = self._seeds("check", 1)
            refuse_running_statistics(
                self.envs(evaluation=True), lambda: self.make_group("validation", 1, seeds, FaultPolicy())
            )

    def trained_in(self, folder: RunFolder) -> None:
        """Take over the run's info flags, and repeat its warning of lost statistics."""
        self._infos.add_flags((folder.record.get("eval") or {}).get("info_flags", ()))
        for warning in folder.record.get("warnings", ()):
            if warning["code"] == "wrapper_statistics":
                self.warn(Diagnostic.from_dict(warning | {"step": None}))

    def check_evaluation(self) -> None:
        """Build the env of eval.env now, which checks its spaces. A flag that eval.metric names is 0 until it comes."""
        if self.config.eval.env:
            self.envs(evaluation=True)
        _, is_info, key = self.config.eval.metric.partition("eval/info/")
        if is_info and self.envs(evaluation=True).apply(0, partial(may_give_flag, key)):
            self._infos.add_flags([key])

    def state_dict(self) -> dict[str, Any]:
        """The validation envs' own state, and how long their episodes are waited for."""
        kept = self._open["validation"].between_episodes() if "validation" in self._open else []
        limits = {"limit": dataclasses.astuple(self._limits["validation"])} if "validation" in self._limits else {}
        return {"length": self._validated_length} | limits | ({"envs": kept} if any(kept) else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        self._validated_length = state.get("length")
        if "envs" in state:
            self.envs(evaluation=True).load_between_episodes(state["envs"])
        if "limit" in state:
            self._limits["validation"] = EpisodeLimit(*state["limit"])

    @functools.cached_property
    def _remembered_steps(self) -> float:
        return REMEMBERED / sum(spec.slots for spec in self.specs.values()) if self.may_read_data else 0

    @functools.cached_property
    def _ranges(self) -> ObservationRanges:
        return ObservationRanges(self.specs)

    def note_rollouts(self, rollouts: Mapping[str, Rollout], steps: int) -> None:
        """Remember the observations' ranges, and the first ones, to tell later whether an evaluation replays them."""
        for name, rollout in rollouts.items():
            self._ranges.add(name, rollout)
            if steps < self._remembered_steps:
                self._observations.add_rollout(name, rollout, self.specs[name])

    def seen_data(self) -> Any:
        """The hashes of those observations, and the ranges."""
        return {"observations": self._observations.state_dict(), "ranges": self._ranges.state_dict()}

    def check_weights(self, checkpoint: Mapping[str, Any], run: Path) -> None:
        """Take over what stored weights have seen."""
        seen = checkpoint.get("seen_data") or {}
        self._observations.update(seen.get("observations", {}))
        self._ranges.update(seen.get("ranges", {}))

    def _seeds(self, stream: str, count: int) -> Seeds:
        seed = self.config.seed
        rank = self.ranks.rank
        stream = "test" if stream == "video" else stream
        return lambda index, episode: derive_seed(seed, stream, rank, episode * count + index)

    @cached_property
    def specs(self) -> dict[str, PolicySpec]:
        """Read from training's copies."""
        return self.group("train", self.config.env.num_envs).specs

    def check_memory(self) -> None:
        """With many copies, check the sizes on one before all are built."""
        if self.config.env.num_envs > MANY_COPIES:  # one copy tells the sizes, and all would take long to build
            with contextlib.closing(self.group("check", 1)) as envs:
                del self._open["check"]
                check_memory_for(self.config, envs.specs)
        super().check_memory()

    def collector(self, actors: Actors) -> Collector:
        """Steps training's copies for algo.rollout_steps, or to their episodes' ends."""
        envs = self.group("train", self.config.env.num_envs)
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
        with contextlib.closing(self.group("check", 1)) as envs:
            del self._open["check"]
            collector = StepCollector(envs, actors, Horizon(steps, False, steps), generator(self.config.seed, "check"))
            with _purpose("check"):
                collector.start()
                return collector.collect().rollouts

    def evaluate(self, actors: Actors, request: EvalRequest) -> Evaluation:
        """Play the episodes. A test is marked if it replays training's or validation's."""
        if not self.may_read_data:
            return self.evaluation(self.play(actors, request, request.episodes), request)
        episodes, starts = self._play_noting_starts(actors, request)
        if not request.final:
            self._observations.add_validation(starts)
            return self.evaluation(episodes, request)
        in_order = walks_in_order(starts, len(self._open["test"].copies))
        if in_order:  # the copies have repeated each other's episodes, and one alone gets to as many different ones
            self._open.pop("test").close()
            self.group("test", 1)
            episodes, starts = self._play_noting_starts(actors, request)
        evaluation = self.evaluation(episodes, request)
        figures = evaluation.figures | self._observations.overlap(starts, episodes, in_order)
        if "training_episodes" in figures:
            message = f"{_replayed(figures['training_episodes'], len(episodes))}."
            self.warn(Diagnostic("eval_on_training_episodes", message, self.held_out_hint, "env", "eval.env.kwargs"))
        return Evaluation(evaluation.returns, figures)

    @contextlib.contextmanager
    def twin(self) -> Iterator[Self]:
        """It builds new envs, since those that have played may have moved on through their data."""
        twin = copy.copy(self)
        twin.warn = lambda _: None
        twin._open = {}
        twin._limits = {}
        twin._observations = SeenObservations()
        twin._infos = InfoReader(self.config.env.info_reductions)
        twin._infos.add_flags(self._infos.flags)
        with contextlib.closing(twin):
            yield twin

    def _play_noting_starts(self, actors: Actors, request: EvalRequest) -> tuple[list[Episode], list[Start]]:
        starts: dict[int, Start] = {}

        def note(place: int, index: int) -> None:
            starts[place] = Start.of(self._open[request.purpose], index)

        episodes = self.play(actors, request, self._affordable(request), on_start=note)
        if request.step and self._validated_length is not None:
            self._validated_length = float(np.mean([0 if episode.cut else episode.length for episode in episodes]))
        return episodes, [starts[place] for place in sorted(starts)]

    def _affordable(self, request: EvalRequest) -> int:
        """How many of the requested episodes are played."""
        config = self.config
        length = self._validated_length or 0.0
        if request.final or config.eval.episodes is not None or length < LONG_EPISODE:
            return request.episodes
        between = config.eval.every or config.total_steps / 10
        return int(np.clip(VALIDATION_SHARE * between / length, LEAST_VALIDATED, request.episodes))

    def play(
        self,
        actors: Actors,
        request: EvalRequest,
        count: int,
        part: str = "",
        on_start: Callable[[int, int], None] | None = None,
    ) -> list[Episode]:
        """`count` episodes of an evaluation. Each `part` of it has random streams of its own."""
        purpose = request.purpose
        envs = self.group(purpose, min(request.episodes, self.config.env.num_envs))
        stream = (f"{purpose} at {request.step}" if request.step else purpose) + part
        envs.seeds = self._seeds(stream, len(envs.copies))
        limit = self._limit(envs)
        if limit.patience and (known := self._limits.get(purpose)):
            limit.patience = known.patience or (0 if request.final else SHORT_PATIENCE)
            limit.longest = known.longest
        self._limits[purpose] = limit
        with _purpose(purpose):
            # Whole rollouts would draw their noise in another order than `rlrun eval` does.
            if self.config.eval.deterministic and (collector := self._fast_collector(envs, actors, limit, None)):
                return collect_episodes(collector, count)
            return play_episodes(envs, actors, count, limit, self._noise(stream), on_start=on_start)

    def _fast_collector(
        self, envs: EnvGroup, actors: Actors, limit: EpisodeLimit, rng: np.random.Generator | None
    ) -> StepCollector | None:
        """Whole rollouts can neither cut an episode nor try a faulty one again."""
        ends_in_time = 0 < (envs.time_limit or 0) <= limit.steps
        if self.training and ends_in_time and not envs.faults.max_resets:
            return self.training.for_evaluation(envs, actors, rng)
        return None

    def evaluation(self, episodes: list[Episode], request: EvalRequest) -> Evaluation:
        """The figures of the episodes that an evaluation has played."""
        figures: dict[str, Any] = {"mean_episode_length": float(np.mean([episode.length for episode in episodes]))}
        for agent, returns in by_key(episode.by_agent for episode in episodes).items():
            figures[f"return/{agent}"] = float(np.mean(returns))
        log = self._open[request.purpose].log
        if infos := log.mean_info(episodes):
            figures["info"] = infos
        if self._infos.flags:
            figures["info_flags"] = self._infos.flags
        if log.scoring.note:
            figures["score_note"] = log.scoring.note
        if request.final:
            self._infos.warn_of_unseen()
        if repeated := sum(episode.repeated for episode in episodes):
            figures["repeated_episodes"] = repeated
        if cut := [episode for episode in episodes if episode.cut]:
            figures["cut_episodes"] = len(cut)
            # As in a balancing task: they earn for as long as they are left to play.
            endless = not self.config.eval.max_episode_steps and all(one.length >= ENDLESS_STEPS for one in cut)
            if endless and all(episode.total > 0 for episode in cut):
                figures["lower_bound"] = True
        return Evaluation([episode.total for episode in episodes], figures)

    def summary(self, result: Mapping[str, Any]) -> list[str]:
        """With a note on whatever makes the return less than it seems."""
        first, *rest = super().summary(result)
        notes = [result["score_note"]] if "score_note" in result else []
        if result.get("lower_bound"):
            notes.append("The cut episodes did not end, and count only their first steps: the return is a lower bound.")
        elif result.get("cut_episodes"):
            notes += [
                "A cut episode counts only its first steps, so this is not the return of whole episodes.",
                "If they end later, raise eval.max_episode_steps. If they never do, give the env a time limit.",
            ]
        if count := result.get("training_episodes"):
            notes += [f"This is no test: {_replayed(count, result['episodes'])}.", self.held_out_hint]
        if count := result.get("validation_episodes"):
            notes.append(f"{count:,} of these episodes also chose best.ckpt, and flatter it: the env repeats its data.")
        return [first, *notes, *rest]

    def time_limit(self) -> int | None:
        """That of training's copies."""
        return self.envs(evaluation=False).time_limit

    def spare_copies(self) -> SpareCopies | None:
        """Single copies like training's."""
        return SpareCopies(self._spare_copy, self.envs(evaluation=False).parallel, self._build_seconds)

    def play_round(self, actors: Actors, side: Side, match: Round) -> Sequence[Episode]:
        """The first round is small, so that a slow simulator finishes it."""
        # The test may play the original of a compiled env, which is slower than its machine code.
        purpose = "verdict" if self.training else "test"
        envs = self.group(purpose, min(self.eval_request(final=True).episodes, self.config.env.num_envs))
        stream = f"verdict {match.number}"
        envs.seeds = self._seeds(stream, len(envs.copies))
        rng = generator(self.config.seed, stream, "random")
        if side.everyone or side.agent:
            replaced = [side.agent] if side.agent else None
            actors = {name: RandomActor(actor, rng, replaced) for name, actor in actors.items()}
        noise = generator(self.config.seed, stream, "actions") if side.sampled else None
        most = LONG_ROUND if (self._validated_length or 0) >= LONG_EPISODE else len(envs.copies)
        count = match.episodes or min(len(envs.copies), most, 2 * 8**match.number)
        final = self._limits.get("test") or self._limit(envs)
        limit = dataclasses.replace(final, patience=min(final.patience, SHORT_PATIENCE))
        if match.max_steps and not envs.time_limit:
            limit = EpisodeLimit(min(limit.allowed, match.max_steps))
        if collector := self._fast_collector(envs, actors, limit, noise):
            return collect_episodes(collector, count)
        return play_episodes(envs, actors, count, limit, noise, match.before_step)

    def film(self, actors: Actors) -> tuple[list[np.ndarray], float]:
        """The frames of the first test episode, and the env's frame rate."""
        envs = self.group("video", 1)
        frames = []
        env = envs.copies[0].env

        def capture() -> None:
            try:
                frame = envs.render()
            except Exception as error:
                hint = f" {install_hint('video')}" if "pygame" in str(error) else ""
                raise UsageError(f"The env's render() failed with {describe(error)}.{hint}") from error
            if not isinstance(frame, np.ndarray):
                raise UsageError("--video needs an env whose render() returns an image under render_mode='rgb_array'.")
            frames.append(frame.copy())

        limit = EpisodeLimit(min(self._limit(envs).steps, MAX_FRAMES))
        play_episodes(envs, actors, 1, limit, self._noise("test"), capture)
        return frames, float(getattr(env, "metadata", {}).get("render_fps") or 30)

    def _limit(self, envs: EnvGroup) -> EpisodeLimit:
        config = self.config
        declared = envs.time_limit or 0
        if config.eval.max_episode_steps or 0 < declared <= LONGEST_TIME_LIMIT:
            return EpisodeLimit(config.eval.max_episode_steps or declared)
        trained = min(config.total_steps // config.env.num_envs, MOST_PATIENCE)
        patience = max(LEAST_PATIENCE, trained, declared if declared <= MOST_PATIENCE else 0)
        # A cut would lose all of a delayed reward, so such episodes may be as long as in training.
        steps = max(ENDLESS_STEPS, config.algo.max_episode_steps if envs.delayed_rewards else 0)
        return EpisodeLimit(steps, patience)

    def _noise(self, purpose: str) -> np.random.Generator | None:
        return None if self.config.eval.deterministic else generator(self.config.seed, purpose, "actions")

    def close(self) -> None:
        """Close every group."""
        while self._open:
            self._open.popitem()[1].close()


def _replayed(count: int, episodes: int) -> str:
    which = "the evaluation's episode is one" if episodes == 1 else f"{count:,} of the {episodes:,} episodes are ones"
    return f"{which} that training saw, so the policy may have learnt the answers by heart"


@contextlib.contextmanager
def _purpose(purpose: str) -> Any:
    """Note in a fault which envs it came from, so that its replay builds the same kind."""
    try:
        yield
    except Fault as fault:
        fault.evidence["purpose"] = purpose
        raise
