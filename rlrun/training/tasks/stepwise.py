"""What all envs that are stepped one decision at a time share: copies for training, checking and evaluation."""

import contextlib
import dataclasses
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rlrun.algos.ranks import Ranks
from rlrun.collect.collector import Collector
from rlrun.collect.episodes import play_episodes
from rlrun.collect.rollout import Rollout
from rlrun.collect.step_collector import Horizon, StepCollector
from rlrun.config.memory import check_memory
from rlrun.config.resources import usable_cores
from rlrun.config.schema import Config
from rlrun.config.sections.env import EnvConfig
from rlrun.config.user_code import describe
from rlrun.diagnosis.env.distinct import refuse_one_instance
from rlrun.diagnosis.env.lab import SpareCopies
from rlrun.diagnosis.env.sharing import can_share_a_process
from rlrun.diagnosis.matches import Round, Side
from rlrun.diagnosis.random_actions import RandomActor
from rlrun.envs.copies import Make
from rlrun.envs.group import EnvGroup, Episode, FaultPolicy
from rlrun.envs.gym_group import GymGroup
from rlrun.envs.info import InfoReader, by_key
from rlrun.envs.remote import Workers
from rlrun.envs.spec import PolicySpec
from rlrun.errors import UsageError, install_hint
from rlrun.guards.records import Fault, Warn
from rlrun.seeding import derive_seed, generator
from rlrun.training.memory import check_memory_for
from rlrun.training.tasks.eval_spaces import check_spaces
from rlrun.training.tasks.task import Actors, EvalRequest, Evaluation, Task

# Evaluation cuts an episode here if the env has no time limit, or one too far off to wait for.
UNLIMITED_EPISODE_CUT, LONGEST_TIME_LIMIT = 5_000, 200_000
MANY_COPIES = 256
MAX_FRAMES = 1_000
EVALUATING = ("validation", "test", "video")
Seeds = Callable[[int, int], int]


class StepTask(Task):
    """A `purpose` is train, check, validation (during training), test (at the end) or video."""

    def __init__(self, config: Config, ranks: Ranks, warn: Warn) -> None:
        super().__init__(config, ranks, warn)
        self._open: dict[str, EnvGroup] = {}
        self._build_seconds = 0.0  # of one training copy
        self._workers = 0  # for env.workers=null, once it is known
        self._infos = InfoReader(config.env.info_reductions, warn)

    @abstractmethod
    def maker(self, purpose: str) -> Callable[[], Any]:
        """What builds one env. For `video`, its render() returns RGB frames."""

    def in_workers(self, make: Make, purpose: str, timeout: float, size: int | None) -> Workers:
        """`size` is env.workers."""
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
        return self.config.env.for_evaluation(self.config.eval.env if purpose in EVALUATING else {})

    def make_group(self, purpose: str, count: int, seeds: Seeds, faults: FaultPolicy) -> EnvGroup:
        return GymGroup(self.maker(purpose), count, seeds, faults)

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
            if differs:
                check_spaces(self.specs, envs.specs)
        return self._open[purpose]

    def envs(self, evaluation: bool) -> EnvGroup:
        count = self.config.env.num_envs
        if evaluation:
            return self.group("validation", min(self.eval_request(final=False).episodes or 1, count))
        return self.group("train", count)

    def check_evaluation(self) -> None:
        if self.config.eval.env:
            self.envs(evaluation=True)

    def state_dict(self) -> dict[str, Any]:
        kept = self._open["validation"].between_episodes() if "validation" in self._open else []
        return {"envs": kept} if any(kept) else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if "envs" in state:
            self.envs(evaluation=True).load_between_episodes(state["envs"])

    def _seeds(self, stream: str, count: int) -> Seeds:
        seed, rank, stream = self.config.seed, self.ranks.rank, "test" if stream == "video" else stream
        return lambda copy, episode: derive_seed(seed, stream, rank, episode * count + copy)

    @cached_property
    def specs(self) -> dict[str, PolicySpec]:
        return self.group("train", self.config.env.num_envs).specs

    def check_memory(self) -> None:
        if self.config.env.num_envs > MANY_COPIES:  # one copy tells the sizes, and all would take long to build
            with contextlib.closing(self.group("check", 1)) as envs:
                del self._open["check"]
                check_memory_for(self.config, envs.specs)
        super().check_memory()

    def collector(self, actors: Actors) -> Collector:
        envs, algo = self.group("train", self.config.env.num_envs), self.config.algo
        if envs.delayed_rewards and algo.whole_episodes is False:
            raise UsageError("This env gives its rewards when an episode ends, so it needs algo.whole_episodes=true.")
        whole = algo.needs_whole_episodes or envs.delayed_rewards
        horizon = Horizon(algo.rollout_steps, whole, algo.max_episode_steps)
        return StepCollector(envs, actors, horizon, generator(self.config.seed, "actions", self.ranks.rank))

    def probe(self, actors: Actors, steps: int) -> dict[str, Rollout]:
        with contextlib.closing(self.group("check", 1)) as envs:
            del self._open["check"]
            collector = StepCollector(envs, actors, Horizon(steps, False, steps), generator(self.config.seed, "check"))
            with _purpose("check"):
                collector.start()
                return collector.collect().rollouts

    def evaluate(self, actors: Actors, request: EvalRequest) -> Evaluation:
        return self.evaluation(*self.play(actors, request, request.episodes), request)

    def play(self, actors: Actors, request: EvalRequest, count: int, part: str = "") -> tuple[list[Episode], int]:
        """`count` episodes, and how many were cut short. Each `part` of an evaluation has random streams of its own."""
        purpose = "test" if request.final else "validation"
        envs = self.group(purpose, min(request.episodes, self.config.env.num_envs))
        stream = (f"{purpose} at {request.step}" if request.step else purpose) + part
        envs.seeds = self._seeds(stream, len(envs.copies))
        with _purpose(purpose):
            return play_episodes(envs, actors, count, self._cut(envs), self._noise(stream))

    def evaluation(self, episodes: list[Episode], cut: int, request: EvalRequest) -> Evaluation:
        figures: dict[str, Any] = {"mean_episode_length": float(np.mean([episode.length for episode in episodes]))}
        for agent, returns in by_key(episode.by_agent for episode in episodes).items():
            figures[f"return/{agent}"] = float(np.mean(returns))
        if infos := by_key(episode.info for episode in episodes):
            figures["info"] = {key: float(np.mean(values)) for key, values in infos.items()}
        if request.final:
            self._infos.warn_of_unseen()
        return Evaluation([episode.total for episode in episodes], figures | ({"cut_episodes": cut} if cut else {}))

    def spare_copies(self) -> SpareCopies | None:
        return SpareCopies(self._spare_copy, self.envs(evaluation=False).parallel, self._build_seconds)

    def play_round(self, actors: Actors, side: Side, match: Round) -> Sequence[Episode]:
        """On the final evaluation's envs. The first round is small, so that a slow simulator finishes it."""
        envs = self.group("test", min(self.eval_request(final=True).episodes, self.config.env.num_envs))
        stream = f"verdict {match.number}"
        envs.seeds = self._seeds(stream, len(envs.copies))
        rng = generator(self.config.seed, stream, "random")
        if side.everyone or side.agent:
            replaced = [side.agent] if side.agent else None
            actors = {name: RandomActor(actor, rng, replaced) for name, actor in actors.items()}
        noise = generator(self.config.seed, stream, "actions") if side.sampled else None
        count = min(len(envs.copies), 2 * 8**match.number)
        return play_episodes(envs, actors, count, self._cut(envs), noise, match.before_step)[0]

    def film(self, actors: Actors) -> tuple[list[np.ndarray], float]:
        envs, frames = self.group("video", 1), []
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

        play_episodes(envs, actors, 1, min(self._cut(envs), MAX_FRAMES), self._noise("test"), capture)
        return frames, float(getattr(env, "metadata", {}).get("render_fps") or 30)

    def _cut(self, envs: EnvGroup) -> int:
        # A cut would lose all of a delayed reward, so such episodes may be as long as in training.
        longest = self.config.algo.max_episode_steps if envs.delayed_rewards else 0
        limit = envs.time_limit if (envs.time_limit or 0) <= LONGEST_TIME_LIMIT else None
        return self.config.eval.max_episode_steps or limit or max(UNLIMITED_EPISODE_CUT, longest)

    def _noise(self, purpose: str) -> np.random.Generator | None:
        return None if self.config.eval.deterministic else generator(self.config.seed, purpose, "actions")

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


@contextlib.contextmanager
def _purpose(purpose: str) -> Any:
    """Note in a fault which envs it came from, so that its replay builds the same kind."""
    try:
        yield
    except Fault as fault:
        fault.evidence["purpose"] = purpose
        raise
