"""Keys of how a run is carried out, guarded, evaluated and swept."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rlrun.config.keys import Need, Section, Sections, key
from rlrun.errors import UsageError

RANK_BYTES = 150_000_000


@dataclass(frozen=True)
class TrainerConfig(Section):
    """Where and how a run is carried out."""

    accelerator: str = key(
        "auto",
        "`auto` keeps small MLPs on the CPU and puts other models on a GPU if there is one.",
        choices=("auto", "cpu", "gpu", "cuda"),
    )
    devices: int = key(1, "Ranks that train one run together: GPUs, or CPU processes.", low=1, high=1_024)
    precision: str = key(
        "32-true", "`bf16-mixed` runs the network in bfloat16.", choices=("32-true", "32", "bf16-mixed")
    )
    deterministic: bool = key(
        False, "Use only torch's deterministic algorithms, which an exact resume on a GPU needs. They may be slower."
    )
    threads: int | None = key(
        None, "Torch threads per rank; null is 1 for small MLPs, else the rank's cores, at most 8.", low=1, high=1_024
    )
    backend: str = key(
        "auto",
        "What computes actions and gradients; `auto` is `numba` where it applies.",
        choices=("auto", "torch", "numba"),
    )
    max_time: float | None = key(None, "Seconds of training after which this start of the run stops.", above=0)
    checkpoint_seconds: float = key(30.0, "Time between periodic checkpoints.", low=0)
    log_every: int | None = key(
        None, "Steps between metric rows; null is 1% of the steps so far, and at least 512.", low=1
    )
    callbacks: list[Any] = key(
        [], "A list of [parts](../guide/extending.md#parts), each a `lightning.Callback`.", path=True
    )
    stop_at: float | None = key(None, "Finish once an evaluation's `eval.metric` reaches this value.")
    must_reach: float | None = key(
        None, "Finish at half of `total_steps` unless an evaluation has reached this value; `rlrun tune` sets it."
    )
    keep_every: int | None = key(None, "Keep the weights every so many steps, as `checkpoints/step_N.ckpt`.", low=1)
    env_set: dict[str, Any] = key({}, "Environment variables of the run; `hydra.job.env_set` sets them.")
    chdir: bool = key(False, "Train with the run's folder as the working directory; `hydra.job.chdir` sets it.")
    verbose: list[str] = key([], "Python loggers whose debug messages are shown; `hydra.verbose` sets them.")

    def check(self) -> None:
        for name, value in self.env_set.items():
            if (
                not re.fullmatch(r"[^=\0]+", str(name))
                or not isinstance(value, str | int | float)
                or "\0" in str(value)
            ):
                raise UsageError(f"hydra.job.env_set maps names to text, and cannot set {name!r} to {value!r}.")

    def memory_needs(self, config: Sections) -> Iterator[Need]:
        yield Need("A process with torch", RANK_BYTES)

    def check_pairing(self, config: Sections) -> None:
        for name in ("stop_at", "must_reach"):
            if getattr(self, name) is not None and config.eval.episodes == 0:
                raise UsageError(f"trainer.{name} looks at evaluations, and eval.episodes=0 leaves none. Raise it.")


@dataclass(frozen=True)
class GuardsConfig(Section):
    """How faults of the env and of updates are handled."""

    enabled: bool = key(True, "Check values, skip bad updates and give early warnings.")
    on_env_fault: str = key(
        "stop", "`reset` drops the bad transition and restarts that copy.", choices=("stop", "reset")
    )
    max_skipped_updates: int = key(10, "Updates with a non-finite loss or gradient that a run survives.", low=0)
    max_env_resets: int = key(
        10,
        "With `reset`: faults that a copy survives without a finished episode or 20 good steps between them.",
        low=1,
    )

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        if not self.enabled:
            yield "guards.max_skipped_updates", "with guards.enabled=false"
        if not config.env.stepwise:
            yield "guards.on_env_fault guards.max_env_resets", f"with env={config.env.name}, which has no copies"
        elif self.on_env_fault != "reset":
            yield "guards.max_env_resets", "without guards.on_env_fault=reset"


@dataclass(frozen=True)
class EvalConfig(Section):
    """When and how the policy is evaluated."""

    every: int | None = key(None, "Steps between evaluations; null is a tenth of `total_steps`.", low=1)
    episodes: int | None = key(
        None,
        "Episodes of each evaluation during training; null is 10, or 256 instances. 0 is none.",
        low=0,
        high=10_000_000,
    )
    final_episodes: int | None = key(
        None, "Episodes of the final evaluation; null is 20, or 1,000 instances.", low=1, high=10_000_000
    )
    deterministic: bool = key(True, "Take the most likely action instead of sampling one.")
    max_episode_steps: int | None = key(
        None,
        "Longer episodes are cut and counted; null [plays them out](../guide/evaluation.md#episodes-that-do-not-end).",
        low=1,
    )
    metric: str = key("eval/return", "What picks `best.ckpt` and ranks a search, such as `eval/info/is_success`.")
    mode: str = key("max", "Whether `eval.metric` is better high or low.", choices=("max", "min"))
    env: dict[str, Any] = key(
        {}, "The evaluation env's `kwargs`, which go over training's, and `wrappers`, which replace them.", path=True
    )
    baseline: Any = key(
        None,
        "A run or [your controller](../guide/evaluation.md#baselines), which plays the policy's episodes too.",
        path=True,
        folder=True,
    )

    def __post_init__(self) -> None:
        # run.json's spellings, as `rlrun compare --metric` takes them.
        name = re.sub(r"^eval\.(info\.)?", lambda start: start[0].replace(".", "/"), self.metric)
        object.__setattr__(self, "metric", "eval/return" if name == "eval/mean_return" else name)

    def check(self) -> None:
        if not self.metric.startswith("eval/"):
            raise UsageError(
                f"eval.metric must name a figure of the evaluation, not {self.metric!r}: eval/return, "
                "eval/mean_episode_length, eval/return/AGENT, or eval/info/KEY for a key of the env's info."
            )

    def check_pairing(self, config: Sections) -> None:
        config.env.for_evaluation(self.env)
        if self.baseline is not None and not (config.env.stepwise or config.env.decodes):
            raise UsageError(
                f"eval.baseline does not apply to env={config.env.name}, whose policy is judged against its reference. "
                "Leave it out. To set runs side by side, use rlrun compare."
            )

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        if self.episodes == 0:
            yield "eval.every", "with eval.episodes=0"


@dataclass(frozen=True)
class SweepConfig(Section):
    """How a sweep's jobs share the machine."""

    devices: Any = key(
        "auto", "The GPUs, or without any the cores, that jobs get: `auto`, a number, or a list like `[0,2]`."
    )
    jobs_per_device: int = key(1, "Jobs that share one GPU or one core.", low=1, high=1_024)

    def check(self) -> None:
        numbers = self.devices if isinstance(self.devices, list) else [self.devices]
        lowest = 0 if isinstance(self.devices, list) else 1
        if self.devices != "auto" and not (numbers and all(type(n) is int and n >= lowest for n in numbers)):
            raise UsageError(
                "sweep.devices must be auto, a number of devices of at least 1, or a list such as "
                f"'sweep.devices=[0,2]', not {self.devices!r}."
            )

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        yield "sweep.devices sweep.jobs_per_device", "on one run; -m starts a sweep"
