"""Programs that speak the protocol of docs/domains/external.md."""

import functools
from collections.abc import Callable
from typing import Any

from rlrun.config.sections import external
from rlrun.envs.external import ExternalEnv
from rlrun.errors import UsageError
from rlrun.training.tasks.stepwise import StepTask


class ExternalTask(StepTask):
    """The Task of `env=external`."""

    held_out_hint = "Start the program on other data, with `rlrun eval RUN env.command=...`."

    def maker(self, purpose: str) -> Callable[[], Any]:
        """What starts one copy of the program."""
        env = self.config.env
        assert isinstance(env, external.ProgramEnv)
        if purpose == "video":
            raise UsageError("env=external does not render, so --video does not apply.")
        return functools.partial(ExternalEnv, env.words(), env.timeout, env.show_output)
