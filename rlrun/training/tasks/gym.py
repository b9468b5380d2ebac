"""Gymnasium envs."""

import functools
from collections.abc import Callable
from typing import Any

from rlrun.config.sections.env import GymEnv
from rlrun.envs.factory import EnvFactory
from rlrun.envs.remote import RemoteEnv
from rlrun.training.tasks.stepwise import StepTask


class GymTask(StepTask):
    factory = EnvFactory

    def maker(self, purpose: str) -> Callable[[], Any]:
        env = self.env_config(purpose)
        assert isinstance(env, GymEnv)
        factory = self.factory(env.id, env.kwargs, env.wrappers, render=purpose == "video", max_nodes=env.max_nodes)
        if env.vectorization == "sync" or purpose == "video":
            return factory
        return functools.partial(RemoteEnv, factory.portable(), env.timeout)
