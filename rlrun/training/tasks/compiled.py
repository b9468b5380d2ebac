"""Building the copies and the collector of `env.vectorization=compiled`."""

import dataclasses
import functools
import os
from typing import Any

import gymnasium as gym

from rlrun.collect.collector import Collector
from rlrun.collect.step_collector import StepCollector
from rlrun.config.compiled_envs import SHIPPED, obstacle, refusal
from rlrun.config.sections.env import GymEnv
from rlrun.envs.compiled.env import CompiledEnv
from rlrun.envs.factory import EnvFactory
from rlrun.envs.layers import PLAIN, stack
from rlrun.errors import UsageError, to_stderr
from rlrun.kernels.support import missing_support

_HINT = "Make it with rlrun.compiled_env (docs/guide/envs.md#compiled-envs), or set env.vectorization=sync."
_say_once = functools.cache(to_stderr)


class CompiledFactory:
    """Builds copies that run machine code. With NUMBA_DISABLE_JIT set they stay plain Python, for a debugger."""

    def __init__(self, factory: EnvFactory) -> None:
        self._factory = dataclasses.replace(factory, id=SHIPPED[factory.id].own) if factory.id in SHIPPED else factory
        self._addresses: dict[type, int] = {}

    def __call__(self) -> CompiledEnv:
        env = self._bare(self._factory())
        if _can_compile():
            from rlrun.kernels.envs.machine_code import BoundCode, address_of

            if type(env) not in self._addresses:
                self._addresses[type(env)] = address_of(env)
            env.code = BoundCode(env, self._addresses[type(env)])
        return env

    def _bare(self, built: Any) -> CompiledEnv:
        """Without what `gym.make` puts around a registered one."""
        env, *wrappers = stack(built)
        name = self._factory.id
        if not isinstance(env, CompiledEnv):
            raise UsageError(f"env.id={name} is no compiled env, nor one of {', '.join(SHIPPED)}. {_HINT}")
        changed = [f"its wrapper {type(layer).__name__}" for layer in wrappers if type(layer) not in PLAIN]
        for method in ("reset", "step", "action_masks", "state_dict"):
            if method in vars(env) or getattr(type(env), method, None) is not getattr(CompiledEnv, method, None):
                changed.append(f"its method {method}()")
        if changed:
            raise UsageError(f"env.id={name} cannot be compiled with {changed[0]}. Set env.vectorization=sync.")
        for layer in wrappers:
            if isinstance(layer, gym.wrappers.TimeLimit):
                env.max_episode_steps = min(layer._max_episode_steps, env.max_episode_steps or layer._max_episode_steps)
        return env


def _can_compile() -> bool:
    disabled = os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")
    lack = "NUMBA_DISABLE_JIT is set" if disabled else missing_support()
    if lack:
        _say_once(f"numba cannot compile the env ({lack}), so its functions run as plain Python.")
    return not lack


def compiled_factory(env: GymEnv, factory: EnvFactory, purpose: str) -> CompiledFactory | EnvFactory:
    """The final evaluation plays Gymnasium's own, and so does any evaluation with settings that only that takes."""
    is_gymnasiums = purpose in ("test", "video") and env.id in SHIPPED
    return factory if is_gymnasiums or obstacle(env) else CompiledFactory(factory)


def compiled_collector(env: GymEnv, stepwise: Collector) -> StepCollector:
    """One that plays whole rollouts in a kernel, or `stepwise` where no kernel covers the run."""
    assert isinstance(stepwise, StepCollector)
    if found := obstacle(env):
        raise refusal(found)
    codes = [copy.env.code for copy in stepwise.envs.copies]
    if not all(codes) or len({code.address for code in codes}) > 1:
        return stepwise
    from rlrun.kernels.envs.collector import CompiledCollector, can_play_at_once

    return CompiledCollector(stepwise) if can_play_at_once(stepwise) else stepwise
