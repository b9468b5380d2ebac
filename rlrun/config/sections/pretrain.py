"""Keys of what a policy learns from logs or from a controller, before its algorithm trains it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from rlrun.config.keys import Section, Sections, key, rules
from rlrun.errors import UsageError

LOGS = "pretrain.data"
COLUMN_KEYS = ("obs_columns", "action_columns", "mask_columns", "episode_column", "reward_column", "terminated_column")

WARM_LOG_STD = -1.2
WARM_EPSILON = 0.1
WARM_KL = 0.02  # a trained network's outputs answer far more strongly to a step than a new one's
WARM_STEPS = 250  # of exploring before a critic is fitted: logs alone do not show what other actions would do


@dataclass(frozen=True)
class PretrainConfig(Section):
    """The behaviour that is cloned, and how it is fitted."""

    data: str | None = key(
        None,
        "[Logged behaviour](../guide/warm-starts.md): an `.npz`, a CSV or a Minari dataset; for `env=text`, `chosen`.",
        path=True,
        folder=True,
    )
    obs_columns: list[str] | str = key([], "A CSV's columns of the observation, in order; `x_*` matches several.")
    action_columns: list[str] | str = key([], "Those of the action.")
    mask_columns: list[str] | str = key([], "Those of the action mask, if the env has one outside its observation.")
    episode_column: str | None = key(None, "The column that names each row's episode, or flags an episode's first row.")
    reward_column: str | None = key(None, "The column of rewards, with which SAC and DQN also replay the logs.")
    terminated_column: str | None = key(None, "The column that flags an episode's end, other than by a time limit.")
    expert: Any = key(
        None,
        "A [part](../guide/extending.md#parts), as for `eval.baseline`, that is asked for its action in the states "
        "that the learner reaches.",
        path=True,
        folder=True,
    )
    expert_steps: int = key(
        16_000, "The most env steps on which the expert is asked. They are not part of `total_steps`.", low=1
    )
    held_out: float = key(0.1, "Share of the episodes on which the fit is measured, and stopped.", low=0, below=1)
    epochs: int | None = key(None, "Passes over the data; null goes on while the held-out fit improves.", low=1)
    lr: float | None = key(None, "The learning rate of pretraining; null suits the model.", above=0)
    minibatch_size: int | None = key(None, "Rows of one update; null suits the model.", low=1, high=1_000_000)
    protect: bool = key(
        True,
        "After `pretrain` or `init_from`, [keep the first updates](../guide/warm-starts.md#training) from undoing it.",
    )

    def __post_init__(self) -> None:
        for name in COLUMN_KEYS[:3]:
            if isinstance(columns := getattr(self, name), str):
                object.__setattr__(self, name, [columns])

    @property
    def wanted(self) -> bool:
        """Whether there is anything to pretrain on."""
        return bool(self.data or self.expert)

    def check(self) -> None:
        given = [name for name in COLUMN_KEYS if getattr(self, name)]
        if given and not self.data:
            raise UsageError(f"pretrain.{given[0]} describes a CSV file. Name it with pretrain.data=FILE.")

    def check_pairing(self, config: Sections) -> None:
        if self.wanted:
            config.env.check_pretraining(self)
        elif not config.total_steps:
            raise UsageError("total_steps must be at least 1, unless pretrain.data or pretrain.expert is cloned alone.")

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        if not self.wanted:
            idle = [f"pretrain.{name}" for name in rules(self) if name != "protect" or not config.init_from]
            yield " ".join(idle), "without pretrain.data or pretrain.expert"
        elif not self.expert:
            yield "pretrain.expert_steps", "without pretrain.expert"


def exploring_little(config: Sections, asked: Collection[str]) -> Sections:
    """The config of a warm start, with gentler values for those of these keys that were not `asked`."""
    gentle: dict[str, Any] = {}
    if config.pretrain.wanted:  # stored weights bring their own
        gentle["model.init_log_std"] = min(WARM_LOG_STD, config.model.init_log_std)
    if config.env.stepwise and getattr(config.algo, "epochs", 1) > 1 and hasattr(config.algo, "target_kl"):
        gentle["algo.target_kl"] = config.algo.target_kl or WARM_KL
    if hasattr(config.algo, "epsilon_end"):
        gentle["algo.epsilon_start"] = max(WARM_EPSILON, config.algo.epsilon_end)
    if config.pretrain.wanted and hasattr(config.algo, "learning_starts"):  # an expert's steps fill the buffer
        gentle["algo.learning_starts"] = 0 if config.pretrain.expert else min(WARM_STEPS, config.algo.learning_starts)
    gentle = {name: value for name, value in gentle.items() if name not in asked}
    for dotted, value in gentle.items():
        section, _, name = dotted.partition(".")
        config = replace(config, **{section: replace(getattr(config, section), **{name: value})})
    return config
