"""What the shared loop needs from each kind of env."""

import contextlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from rlrun.algos.estimators import LINEAR_WIDTH, Estimator, Gae, LinearBaseline, MovingAverage, Returns
from rlrun.algos.ranks import Ranks
from rlrun.collect.actor import Actor
from rlrun.collect.collector import Collector
from rlrun.collect.rollout import Rollout
from rlrun.collect.step_collector import Horizon
from rlrun.config.schema import Config
from rlrun.config.sections.algo import PolicyGradientAlgo
from rlrun.diagnosis.lab import SpareCopies
from rlrun.diagnosis.matches import Round, Side
from rlrun.envs.group import EnvGroup, Episode
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Warn
from rlrun.models.policy import Policy
from rlrun.pretrain.expert import Lessons
from rlrun.pretrain.imitation import Imitation
from rlrun.pretrain.stage import Pretraining
from rlrun.runs.eval_metric import return_figures, return_text
from rlrun.runs.folder import RunFolder
from rlrun.seeding import generator
from rlrun.training.memory import check_memory_for

Actors = Mapping[str, Actor]  # by policy name
SHOWN_INFOS = 12


@dataclass(frozen=True)
class EvalRequest:
    """What an evaluation is asked for."""

    final: bool  # fresh episodes or the test set, rather than those that pick the best checkpoint
    episodes: int
    decode: str | None = None
    step: int = 0  # of an evaluation during training, which gives each of them its own episodes

    @property
    def purpose(self) -> str:
        """The name of its set of episodes."""
        return "test" if self.final else "validation"


@dataclass(frozen=True)
class Evaluation:
    """An evaluation's result: a return for each episode, and further figures."""

    returns: Sequence[float]
    # Further JSON-ready results. Those that are numbers are also logged under eval/.
    figures: dict[str, Any] = field(default_factory=dict)
    # Where all episodes are alike: independent terms of the return, such as days, by which a baseline is paired.
    parts: Sequence[float] = ()

    def as_dict(self) -> dict[str, Any]:
        """As run.json and `rlrun eval --json` hold it."""
        return return_figures(self.returns) | self.figures


class Task(ABC):
    """What a kind of env contributes to a run: its policies' spaces, a collector and an evaluation.

    A subclass writes `specs`, `collector` and `evaluate`. Every other method has a default.
    """

    # Episodes of an evaluation during training and at the end, unless the config says otherwise.
    default_episodes: ClassVar[tuple[int, int]] = (10, 20)
    # "validation" if runs are ranked by their validation score, so that the test score chooses nothing.
    rank_by: ClassVar[str | None] = None
    # What curve.png calls the return of an evaluation, and then training's if that is another quantity.
    return_names: tuple[str, ...] = ("return",)

    def __init__(self, config: Config, ranks: Ranks, warn: Warn) -> None:
        self.config = config
        self.ranks = ranks
        self.warn = warn

    @property
    @abstractmethod
    def specs(self) -> dict[str, PolicySpec]:
        """The policies to build, by name."""

    @abstractmethod
    def collector(self, actors: Actors) -> Collector:
        """What gathers training's experience with these actors, which are by policy name."""

    @abstractmethod
    def evaluate(self, actors: Actors, request: EvalRequest) -> Evaluation:
        """Play the validation or the test episodes, without learning. Only rank 0 does."""

    def twin(self) -> contextlib.AbstractContextManager["Task"]:
        """A task in which a baseline meets the episodes that this one's first evaluation would play."""
        return contextlib.closing(make_task(self.config, self.ranks, lambda _: None))

    def probe(self, actors: Actors, steps: int) -> dict[str, Rollout]:
        """A little experience for the checks before training, which leaves training's envs and streams alone."""
        collector = self.collector(actors)
        collector.start()
        return collector.collect().rollouts

    def pretrain(self, stage: Pretraining) -> dict[str, Any]:
        """Train the policies on what the `pretrain` keys name, once, before the first iteration and on every rank.

        Returns JSON-ready figures for `pretrain` in run.json. The summary adds its `env_steps` to the run's.
        """
        return Imitation(self.config, stage, self.generator("cloning")).run(lambda: self._lessons(stage))

    def _lessons(self, stage: Pretraining) -> Lessons:
        """The expert teaches on training's own copies, which begin new episodes afterwards."""
        from rlrun.training.controllers import check_wrappers, load_controller  # which builds Tasks, for a run

        if type(self).envs is Task.envs:
            raise UsageError(f"env={self.config.env.name} has no env copies in which to ask pretrain.expert. Use logs.")
        algo = self.config.algo
        envs = self.envs(evaluation=False)
        experts = load_controller(self.config.pretrain.expert, "pretrain.expert", self.specs, self.warn)
        check_wrappers(experts, self.config, self.warn)
        horizon = Horizon(1, envs.delayed_rewards, algo.max_episode_steps)
        return Lessons(envs, stage.algorithms, experts, horizon, self.generator("lessons"), self.note_rollouts)

    def generator(self, name: str) -> np.random.Generator:
        """A new random stream, which depends only on the run's seed, this name and the rank."""
        return generator(self.config.seed, name, self.ranks.rank)

    def estimator(self, algo: PolicyGradientAlgo, policy: Policy) -> Estimator:
        """The estimator of advantages that `algo.baseline` asks for."""
        if algo.learns_values:
            return Gae(algo.discount, algo.gae_lambda)
        if algo.baseline == "linear" and not policy.spec.batched:
            reals = [leaf for leaf in policy.spec.observations.leaves.values() if leaf.kind == "real"]
            if 0 < sum(leaf.width for leaf in reals) <= LINEAR_WIDTH:
                return LinearBaseline(algo.discount, algo.baseline_decay, self.ranks, reals)
        if algo.baseline in ("moving_average", "linear"):
            return MovingAverage(algo.discount, algo.baseline_decay, self.ranks)
        return Returns(algo.discount)

    def extra_entropy(self, spec: PolicySpec) -> float:
        """What this env adds to a policy's algo.entropy_coef."""
        return 0.0

    def state_size(self) -> int:
        """How many numbers a central critic is shown."""
        raise UsageError(f"A central critic needs several agents, which env={self.config.env.name} does not have.")

    @property
    def eval_metric(self) -> str:
        """What picks best.ckpt."""
        return self.config.eval.metric

    def time_limit(self) -> int | None:
        """The most steps of an episode, if the env declares that."""
        return None

    def spare_copies(self) -> SpareCopies | None:
        """Where the experiments before training get envs of their own. None if there is nothing to step."""
        return None

    def play_round(self, actors: Actors, side: Side, match: Round) -> Sequence[Episode]:
        """A few episodes for the verdict. With none, as where random play is no baseline, there is no verdict."""
        return []

    def random_summary(self, result: Mapping[str, Any]) -> str:
        """The result of `play_round`, in one line."""
        return Task.headline(self, result)

    def headline(self, result: Mapping[str, Any]) -> str:
        """An evaluation's `as_dict`, in one line."""
        return f"return {return_text(result)}"

    def yardsticks(self, result: Mapping[str, Any]) -> dict[str, float]:
        """Returns of its own to draw across the curve of the validations, by name. `result` is the test's."""
        return {}

    def trained_in(self, folder: RunFolder) -> None:  # noqa: B027 - optional
        """Called before a stored run is evaluated, perhaps with other settings, to learn what training has seen."""

    def note_rollouts(self, rollouts: Mapping[str, Rollout], steps: int) -> None:  # noqa: B027 - optional
        """Called with each iteration's experience, and the run's steps before it."""

    def seen_data(self) -> Any:
        """Which data the weights were trained and selected on, as plain values. Checkpoints store it by this name."""
        return None

    def check_weights(self, checkpoint: Mapping[str, Any], run: Path) -> None:  # noqa: B027 - optional
        """Called when stored weights start, resume or are evaluated. Refuse them if they have seen held-out data.

        `run` is the run folder that they come from, or else the checkpoint's file.
        """

    def envs(self, evaluation: bool) -> EnvGroup:
        """The copies that train, or those of the evaluations during training."""
        raise UsageError(f"env={self.config.env.name} has no env copies for a callback to reach.")

    def check_new_run(self) -> None:  # noqa: B027 - optional
        """Raise UsageError for what a stored run may have, and a new one must not."""

    def check_evaluation(self) -> None:  # noqa: B027 - optional
        """Raise UsageError now if the policies could not be evaluated later."""

    def state_dict(self) -> dict[str, Any]:
        """What one evaluation during training leaves for the next."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:  # noqa: B027 - optional
        """Restore what `state_dict` gave."""

    def report(self, actors: Actors, folder: Path) -> list[Path]:
        """Write what this kind of run shows at its end. PNG files among the results go to wandb."""
        return []

    def tables(self) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        """Tables of the final evaluation for wandb, by name. The rows of one all have the same keys."""
        return {}

    def summary(self, result: Mapping[str, Any]) -> list[str]:
        """An evaluation's `as_dict`, in lines for the terminal."""
        infos = [f"{key} {value:.4g}" for key, value in result.get("info", {}).items()]
        more = [f"and {len(infos) - SHOWN_INFOS} more"] * (len(infos) > SHOWN_INFOS)
        lines = [Task.headline(self, result)]
        return lines + ([f"info: {', '.join(infos[:SHOWN_INFOS] + more)}"] if infos else [])

    def film(self, actors: Actors) -> tuple[list[np.ndarray], float]:
        """The frames of one episode, and how many to show a second."""
        raise UsageError(f"env={self.config.env.name} does not render, so --video does not apply.")

    def check_memory(self) -> None:
        """Refuse sizes that cannot fit, now that the observations are known."""
        check_memory_for(self.config, self.specs)

    def close(self) -> None:  # noqa: B027 - optional
        """Release its envs."""

    def eval_request(self, final: bool, step: int = 0) -> EvalRequest:
        """The request for the test, or for the validation at `step`, as the `eval` keys size it."""
        wanted = self.config.eval.final_episodes if final else self.config.eval.episodes
        return EvalRequest(final, self.default_episodes[final] if wanted is None else wanted, step=step)


def make_task(config: Config, ranks: Ranks, warn: Warn) -> Task:
    """The Task of the config's kind of env."""
    task: Task = pkgutil.resolve_name(config.env.task)(config, ranks, warn)
    return task
