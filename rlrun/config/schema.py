"""The whole config, and which dataclass each kind of each group uses."""

import functools
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from rlrun.config.keys import Option, Rule, Section, key, rules, types_of
from rlrun.config.registry import domains
from rlrun.config.sections.algo import AlgoConfig, CustomAlgo, PolicyGradientAlgo
from rlrun.config.sections.env import EnvConfig, GymEnv, TaskEnv
from rlrun.config.sections.external import ProgramEnv
from rlrun.config.sections.logger import LOGGER_KINDS, LoggerConfig
from rlrun.config.sections.model import CnnModel, CustomModel, GraphModel, MlpModel, ModelConfig
from rlrun.config.sections.off_policy import DqnAlgo, SacAlgo
from rlrun.config.sections.optim import AdaptiveOptim, CustomOptim, HybridOptim, MomentumOptim, OptimConfig
from rlrun.config.sections.pettingzoo import PettingZooEnv, RllibEnv
from rlrun.config.sections.pretrain import PretrainConfig
from rlrun.config.sections.problem import ProblemEnv
from rlrun.config.sections.run import EvalConfig, GuardsConfig, SweepConfig, TrainerConfig

_TEXT_KEYS: tuple[str, ...] = ("trainer.env_set.", "hydra.job.env_set.", "hydra.job.name", "hydra.run.dir")
_TEXT_KEYS += ("hydra.sweep.dir", "hydra.sweep.subdir")
# The first kind of each group is the one that a YAML file without `kind` gets.
KINDS: dict[str, dict[str, type[Option]]] = {
    "env": {
        "gym": GymEnv,
        "problem": ProblemEnv,
        "pettingzoo": PettingZooEnv,
        "rllib": RllibEnv,
        "external": ProgramEnv,
        "task": TaskEnv,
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
    """Every setting of a run, validated."""

    env: EnvConfig
    model: ModelConfig
    algo: AlgoConfig
    optim: OptimConfig
    pretrain: PretrainConfig
    trainer: TrainerConfig
    guards: GuardsConfig
    eval: EvalConfig
    logger: LoggerConfig
    sweep: SweepConfig
    seed: int = key(0, "Every random stream of the run derives from this.", low=0)
    total_steps: int = key(
        200_000, "Env steps over all copies and ranks; for routing, decisions. With 0, `pretrain` runs alone.", low=0
    )
    init_from: str | None = key(
        None, "A run folder, or a `.ckpt` file, whose weights this run starts from.", path=True, folder=True
    )
    per_policy: dict[str, Any] = key(
        {}, "Keys of `optim` and `algo` for single policies, as in `per_policy.controller.optim.lr=1e-4`."
    )

    @property
    def starts_warm(self) -> bool:
        """Whether training protects a start from `pretrain` or `init_from`."""
        return self.pretrain.protect and self.env.stepwise and (self.pretrain.wanted or bool(self.init_from))

    @property
    def sections(self) -> list[Section]:
        """Those of `env`, `model`, `algo` and the rest."""
        return [getattr(self, name) for name in SECTIONS]


def _declared() -> dict[str, list[tuple[Any, Rule]]]:
    declared: dict[str, list[tuple[Any, Rule]]] = {}
    for section, base in {"": Config, **SECTIONS}.items():
        classes: Any = KINDS[section].values() if section in KINDS else [base]
        for cls in classes:
            for name, rule in rules(cls).items():
                declared.setdefault(f"{section}.{name}".lstrip("."), []).append((types_of(cls)[name], rule))
    return declared


# Each section's name, with its class or the base class of its kinds.
SECTIONS: dict[str, Any] = {name: cls for name, cls in types_of(Config).items() if name not in rules(Config)}
# Each dotted key, with its type and its rule in each kind of section that has it.
DECLARED = _declared()


def pairing_hints(config: Config) -> list[str]:
    """Sentences on choices that work together, but badly."""
    return [hint for section in config.sections for hint in section.hints(config)]


def unused_settings(config: Config, asked: Collection[str]) -> list[str]:
    """A notice for each of the `asked` keys that the rest of the config leaves without effect."""
    unused = (entry for section in config.sections for entry in section.unused(config))
    reasons = {key: why for keys, why in unused for key in keys.split()}
    return [
        f"{key} has no effect {why}."
        for key, why in reasons.items()
        if any(f"{name}.".startswith(f"{key}.") for name in asked)
    ]


def holds_text(key: str) -> bool:
    """Whether the value is a name or a path, which stays as typed even if it looks like a number: 2026_01, 1.10."""
    if key.startswith(_TEXT_KEYS) or key in (*KINDS, "experiment"):
        return True
    hints = {hint for hint, _ in DECLARED.get(key, [])}
    return bool(hints) and hints <= {str, str | None, list[str]}


@functools.lru_cache(maxsize=4096)
def takes_any_text(key: str) -> bool:
    """False for rlrun's own keys that take a number, a truth value or one of some choices, and for their items."""
    group, name, *_ = [*key.split("."), ""]
    if group in KINDS and (name == "kind" or (name == "name" and group != "logger")):
        return False
    declared = DECLARED.get(f"{group}.{name}" if group in SECTIONS else group)
    return not declared or any(not rule.choices and re.search("str|Any", str(hint)) for hint, rule in declared)
