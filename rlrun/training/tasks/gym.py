"""Gymnasium envs."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from rlrun.collect.collector import Collector
from rlrun.config.sections.env import GymEnv
from rlrun.diagnosis.lab import SpareCopies
from rlrun.envs.batched.factory import BatchFactory
from rlrun.envs.batched.group import BatchGroup
from rlrun.envs.factory import EnvFactory, IsBatched
from rlrun.envs.group import EnvGroup, Episode, FaultPolicy
from rlrun.envs.wrappers.group import OWN_RETURN, WrappedGroup
from rlrun.errors import UsageError
from rlrun.training.tasks.compiled import compiled_collector, compiled_factory
from rlrun.training.tasks.stepwise import EVALUATING, Seeds, StepTask
from rlrun.training.tasks.task import Actors, EvalRequest, Evaluation


class GymTask(StepTask):
    factory = EnvFactory
    _batched = False  # env.id has turned out to give a vector env

    def maker(self, purpose: str) -> Callable[[], Any]:
        env = self.env_config(purpose)
        assert isinstance(env, GymEnv)
        factory = self.factory(env.id, env.kwargs, env.wrappers, render=purpose == "video", max_nodes=env.max_nodes)
        if env.score == "own" and not factory.watches:
            raise UsageError(f"env.score=own does not apply to env={env.name}, whose wrappers' rewards are reported.")
        factory = dataclasses.replace(factory, whole_episodes=env.score == "own" and purpose in EVALUATING)
        if env.vectorization == "compiled":
            return compiled_factory(env, factory, purpose)
        if env.vectorization == "sync" or purpose == "video":
            return factory
        return self.in_workers(factory.portable(), purpose, env.timeout, env.workers)

    def make_group(self, purpose: str, count: int, seeds: Seeds, faults: FaultPolicy) -> EnvGroup:
        assert isinstance(self.config.env, GymEnv)
        score, evaluating = self.config.env.score, purpose in EVALUATING
        if not self._batched and self.config.env.vectorization != "native":
            try:
                return WrappedGroup(self.maker(purpose), count, seeds, faults, score, evaluating)
            except IsBatched:
                if self.factory is not EnvFactory:
                    raise
                self._batched = True
        return BatchGroup(self._batch_maker(purpose, count), seeds, faults, score, evaluating)

    def _batch_maker(self, purpose: str, count: int) -> BatchFactory:
        env = self.env_config(purpose)
        assert isinstance(env, GymEnv)
        if env.vectorization not in ("sync", "native"):
            raise UsageError(f"{env.id} is a vector env, which steps its copies itself. Set env.vectorization=native.")
        if env.max_nodes:
            raise UsageError("env.max_nodes does not apply to a vector env, whose graphs must come padded.")
        whole = env.score == "own" and purpose in EVALUATING
        return BatchFactory(
            env.id,
            env.kwargs,
            env.wrappers,
            render=purpose == "video",
            whole_episodes=whole,
            count=count,
            required=purpose == "train",
        )

    def collector(self, actors: Actors) -> Collector:
        env, stepwise = self.config.env, super().collector(actors)
        assert isinstance(env, GymEnv)
        return compiled_collector(env, stepwise) if env.vectorization == "compiled" else stepwise

    def spare_copies(self) -> SpareCopies | None:
        """The experiments rest on seeds."""
        envs = self.envs(evaluation=False)
        return None if isinstance(envs, BatchGroup) and envs.ignores_seeds else super().spare_copies()

    def evaluation(self, episodes: list[Episode], request: EvalRequest) -> Evaluation:
        envs = self._open.get(request.purpose)
        if not isinstance(envs, WrappedGroup):
            return super().evaluation(episodes, request)
        evaluation = super().evaluation(envs.reported(episodes), request)
        note = {"score_note": f"these returns are {envs.caveat}"} if envs.caveat else {}
        return dataclasses.replace(evaluation, figures=evaluation.figures | note)

    def summary(self, result: Mapping[str, Any]) -> list[str]:
        first, *rest = super().summary(result)
        if "score_note" not in result:
            return [first, *rest]
        own = result.get("info", {}).get(OWN_RETURN)
        figure = "" if own is None else f"Over the same steps the env's own return is {own:.6g}. "
        return [first, result["score_note"], f"{figure}env.score=own reports its whole episodes.", *rest]
