"""Gymnasium envs."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from rlrun.config.sections.env import GymEnv
from rlrun.envs.factory import EnvFactory
from rlrun.envs.group import EnvGroup, Episode, FaultPolicy
from rlrun.envs.remote import RemoteEnv
from rlrun.envs.wrappers.group import OWN_RETURN, WrappedGroup
from rlrun.errors import UsageError
from rlrun.training.tasks.stepwise import EVALUATING, Seeds, StepTask
from rlrun.training.tasks.task import EvalRequest, Evaluation


class GymTask(StepTask):
    factory = EnvFactory

    def maker(self, purpose: str) -> Callable[[], Any]:
        env = self.env_config(purpose)
        assert isinstance(env, GymEnv)
        factory = self.factory(env.id, env.kwargs, env.wrappers, render=purpose == "video", max_nodes=env.max_nodes)
        if env.score == "own" and not factory.watches:
            raise UsageError(f"env.score=own does not apply to env={env.name}, whose wrappers' rewards are reported.")
        factory = dataclasses.replace(factory, whole_episodes=env.score == "own" and purpose in EVALUATING)
        if env.vectorization == "sync" or purpose == "video":
            return factory
        return functools.partial(RemoteEnv, factory.portable(), env.timeout)

    def make_group(self, purpose: str, count: int, seeds: Seeds, faults: FaultPolicy) -> EnvGroup:
        assert isinstance(self.config.env, GymEnv)
        return WrappedGroup(self.maker(purpose), count, seeds, faults, self.config.env.score, purpose in EVALUATING)

    def evaluation(self, episodes: list[Episode], cut: int, request: EvalRequest) -> Evaluation:
        envs = self._open.get("test" if request.final else "validation")
        if not isinstance(envs, WrappedGroup):
            return super().evaluation(episodes, cut, request)
        evaluation = super().evaluation(envs.reported(episodes), cut, request)
        note = {"score_note": f"these returns are {envs.caveat}"} if envs.caveat else {}
        return dataclasses.replace(evaluation, figures=evaluation.figures | note)

    def summary(self, result: Mapping[str, Any]) -> list[str]:
        first, *rest = super().summary(result)
        if "score_note" not in result:
            return [first, *rest]
        own = result.get("info", {}).get(OWN_RETURN)
        figure = "" if own is None else f"Over the same steps the env's own return is {own:.6g}. "
        return [first, result["score_note"], f"{figure}env.score=own reports its whole episodes.", *rest]
