"""The whole config, and which dataclass each kind of each group uses."""

import functools
import typing
from dataclasses import dataclass
from typing import Any

from rlrun.config.keys import Option, Section, key, rules
from rlrun.config.registry import domains
from rlrun.config.sections.algo import AlgoConfig, CustomAlgo, PolicyGradientAlgo
from rlrun.config.sections.env import EnvConfig, GymEnv
from rlrun.config.sections.external import ExternalEnv
from rlrun.config.sections.logger import LOGGER_KINDS, LoggerConfig
from rlrun.config.sections.model import CnnModel, CustomModel, GraphModel, MlpModel, ModelConfig
from rlrun.config.sections.off_policy import DqnAlgo, SacAlgo
from rlrun.config.sections.optim import AdaptiveOptim, CustomOptim, HybridOptim, MomentumOptim, OptimConfig
from rlrun.config.sections.pettingzoo import PettingZooEnv, RllibEnv
from rlrun.config.sections.problem import ProblemEnv
from rlrun.config.sections.run import EvalConfig, GuardsConfig, TrainerConfig
from rlrun.config.sections.sweep import SweepConfig

# The first kind of each group is the one that a YAML file without `kind` gets.
KINDS: dict[str, dict[str, type[Option]]] = {
    "env": {
        "gym": GymEnv,
        "problem": ProblemEnv,
        "pettingzoo": PettingZooEnv,
        "rllib": RllibEnv,
        "external": ExternalEnv,
    },
    "model": {"mlp": MlpModel, "cnn": CnnModel, "graph_attn": GraphModel, "custom": CustomModel},
    "algo": {"policy_gradient": PolicyGradientAlgo, "sac": SacAlgo, "dqn": DqnAlgo, "custom": CustomAlgo},
    "optim": {"adamw": AdaptiveOptim, "lion": MomentumOptim, "hybrid": HybridOptim, "custom": CustomOptim},
    "logger": dict.fromkeys(LOGGER_KINDS, LoggerConfig),
}
for _domain in domains():
    for _group, _kinds in _domain.kinds.items():
        KINDS[_group] |= _kinds


@dataclass(frozen=True)
class Config(Section):
    env: EnvConfig
    model: ModelConfig
    algo: AlgoConfig
    optim: OptimConfig
    trainer: TrainerConfig
    guards: GuardsConfig
    eval: EvalConfig
    logger: LoggerConfig
    sweep: SweepConfig
    seed: int = key(0, "Every random stream of the run derives from this.", low=0)
    total_steps: int = key(200_000, "Env steps over all copies and ranks; for routing, decisions.", low=1)
    init_from: str | None = key(
        None, "A run folder, or a `.ckpt` file, whose weights this run starts from.", path=True, folder=True
    )
    per_policy: dict[str, Any] = key(
        {}, "Keys of `optim` and `algo` for single policies, as in `per_policy.controller.optim.lr=1e-4`."
    )


@functools.lru_cache(maxsize=4096)
def takes_any_text(key: str) -> bool:
    """False for rlrun's own keys that take a number, a truth value or one of some choices."""
    group, name, *_ = [*key.split("."), ""]
    hints = typing.get_type_hints(Config)
    if group in rules(Config) or group not in hints:
        return hints.get(group) is not int
    for section in KINDS[group].values() if group in KINDS else [hints[group]]:
        if rule := rules(section).get(name):
            is_label = name == "kind" or (name == "name" and group != "logger")
            hint = str(typing.get_type_hints(section)[name])
            return not (rule.choices or is_label) and ("str" in hint or "Any" in hint)
    return True
