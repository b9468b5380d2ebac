"""Gymnasium envs."""

import dataclasses
from collections.abc import Callable
from typing import Any

from rlrun.collect.collector import Collector
from rlrun.config.sections.env import GymEnv
from rlrun.diagnosis.lab import SpareCopies
from rlrun.envs.drivers.vector.driver import VectorDriver
from rlrun.envs.drivers.vector.factory import VectorFactory
from rlrun.envs.drivers.vector.traits import refuse_undeclared_mode
from rlrun.envs.factory import EnvFactory, IsBatched
from rlrun.envs.group import EnvGroup, FaultPolicy, Seeds
from rlrun.envs.wrappers.watch import PlayOn
from rlrun.errors import UsageError
from rlrun.training.tasks.compiled import compiled_collector, compiled_factory
from rlrun.training.tasks.stepwise import EVALUATING, StepTask
from rlrun.training.tasks.task import Actors


class GymTask(StepTask):
    """The Task of Gymnasium envs and vector envs."""

    factory = EnvFactory
    _batched = False  # env.id has turned out to give a vector env

    def maker(self, purpose: str) -> Callable[[], Any]:
        """What builds one copy: in this process, in a worker, or compiled."""
        env = self.env_config(purpose)
        assert isinstance(env, GymEnv)
        factory = self.factory(env.id, env.kwargs, env.wrappers, render=purpose == "video", max_nodes=env.max_nodes)
        factory = dataclasses.replace(factory, play_on=self._play_on(purpose))
        if env.vectorization == "compiled":
            return compiled_factory(env, factory, purpose)
        if env.vectorization == "sync" or purpose == "video":
            return factory
        return self.in_workers(factory.portable(), purpose, env.timeout, env.workers)

    def _play_on(self, purpose: str) -> PlayOn:
        assert isinstance(self.config.env, GymEnv)
        if purpose not in EVALUATING or self.config.env.reports_wrapped_return:
            return "never"
        return "always" if self.config.env.score == "own" else "lives"

    def make_group(self, purpose: str, count: int, seeds: Seeds, faults: FaultPolicy) -> EnvGroup:
        """Single copies, or one vector env if that is what env.id gives."""
        assert isinstance(self.config.env, GymEnv)
        if not self._batched and self.config.env.vectorization != "native":
            try:
                return super().make_group(purpose, count, seeds, faults)
            except IsBatched:
                if self.factory is not EnvFactory:
                    raise
                self._batched = True
        return EnvGroup(self._batch_maker(purpose, count), count, seeds, faults, VectorDriver, self.reader)

    def _batch_maker(self, purpose: str, count: int) -> VectorFactory:
        env = self.env_config(purpose)
        assert isinstance(env, GymEnv)
        if env.vectorization not in ("sync", "native"):
            raise UsageError(f"{env.id} is a vector env, which steps its copies itself. Set env.vectorization=native.")
        if env.max_nodes:
            raise UsageError("env.max_nodes does not apply to a vector env, whose graphs must come padded.")
        return VectorFactory(
            env.id,
            env.kwargs,
            env.wrappers,
            render=purpose == "video",
            play_on=self._play_on(purpose),
            count=count,
            required=purpose == "train",
        )

    def check_new_run(self) -> None:
        """Also refuse a vector env that does not say how it resets."""
        envs = self.envs(evaluation=False)
        if envs.driver.batched:
            refuse_undeclared_mode(envs.built()[0], self.config.env.label)
        super().check_new_run()

    def collector(self, actors: Actors) -> Collector:
        """The compiled one, with env.vectorization=compiled."""
        env = self.config.env
        stepwise = super().collector(actors)
        assert isinstance(env, GymEnv)
        if env.vectorization != "compiled":
            return stepwise
        self.compiled = compiled_collector(env, stepwise)
        return self.compiled

    @property
    def may_read_data(self) -> bool:
        """A compiled env starts each episode from its seed alone."""
        assert isinstance(self.config.env, GymEnv)
        return self.config.env.vectorization != "compiled"

    def spare_copies(self) -> SpareCopies | None:
        """None for an env that ignores seeds, on which the experiments rest."""
        return None if self.envs(evaluation=False).driver.ignores_seeds else super().spare_copies()
