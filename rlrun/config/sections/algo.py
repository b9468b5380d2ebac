"""Keys of the algorithms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from rlrun.config.keys import Option, Sections, key
from rlrun.config.sections.model import ModelConfig
from rlrun.config.sections.optim import SCHEDULES
from rlrun.errors import UsageError

BASELINES = ("none", "moving_average", "linear", "critic", "central_critic", "starts_mean", "greedy_rollout")
RATE_FACTORS = (0.1, 0.2, 0.4, 0.6, 1.6, 2.5, 4, 6, 10)
ROLLOUT_FACTORS = (0.25, 0.5, 1, 2, 4)
DISCOUNTS = (0.9, 0.95, 0.98, 0.99, 0.995, 0.999, 0.9999)
# What null stands for until it is derived, and the least that is.
USUAL_DISCOUNT = 0.99
USUAL_ROLLOUT = 128
LONG_RUN = 500_000  # steps, from which a rollout is twice as long
LONGEST_HORIZON = 1_000  # steps that a derived discount looks ahead
HORIZONS_PER_RUN = 1_000  # a critic needs this many to learn so far ahead
NOISE_BETAS = {
    1: 0.8,
    2: 0.8,
    3: 0.6,
    4: 0.4,
    5: 0.2,
}  # by Box actions. With more, color hides a gait's quick patterns.
COLORED_ENTROPY = 0.005  # without a bonus, colored noise shrinks its own deviation too soon


class EnvFacts(Protocol):
    """What settings may be derived from."""

    total_steps: int
    time_limit: int | None
    box_actions: int  # the most elements of any policy's Box action; 0 without one

    def random_episode(self, most: int) -> int | None:
        """The length of an episode of random play, up to `most` steps. None if the env offers no spare copy."""


@dataclass(frozen=True)
class AlgoConfig(Option):
    """What the collector needs to know of any algorithm."""

    # A `module:function` that takes this section, the Setup, the Task and the back end's name, and gives the Algorithm.
    builder: ClassVar[str] = "rlrun.training.assembly.algorithms:from_part"
    takes_memory: ClassVar[bool] = True  # it learns from steps in the order that they were taken

    rollout_steps: int | None = key(
        USUAL_ROLLOUT,
        "Steps per env copy and iteration; with whole episodes, the least. null is 128, or 256 from 500,000 steps on.",
        low=1,
        high=10_000_000,
    )
    whole_episodes: bool | None = key(
        None, "Collect only complete episodes; null does so where the baseline or the env needs it."
    )
    max_episode_steps: int = key(
        10_000, "With whole episodes, a longer episode stops the run.", low=1, high=1_000_000_000
    )
    gamma: float | None = key(
        USUAL_DISCOUNT, "Discount; null [derives it](../guide/algorithms.md#derived-settings).", low=0, high=1
    )
    bootstrap_payoffs: bool = key(
        False, "Bootstrap at a time limit even where it brings a [final payoff](../guide/algorithms.md#time-limits)."
    )

    @property
    def discount(self) -> float:
        """`gamma`, or the usual one until it is derived."""
        return USUAL_DISCOUNT if self.gamma is None else self.gamma

    @property
    def rollout_length(self) -> int:
        """`rollout_steps`, or the usual number until it is derived."""
        return self.rollout_steps or USUAL_ROLLOUT

    def derived(self, env: EnvFacts) -> Iterator[tuple[str, Any]]:
        """The name and value of each null key of this section that follows from the env."""
        if self.gamma is None:
            horizon = min(env.time_limit or 0, env.total_steps // HORIZONS_PER_RUN, LONGEST_HORIZON)
            usual = round(1 / (1 - USUAL_DISCOUNT))
            # Where random play soon fails, a long horizon teaches the policy to do nothing but survive.
            if horizon > usual and env.random_episode(horizon) == horizon:
                yield "gamma", round(1 - 1 / horizon, 4)
            else:
                yield "gamma", USUAL_DISCOUNT
        if self.rollout_steps is None:
            yield "rollout_steps", USUAL_ROLLOUT * (2 if env.total_steps >= LONG_RUN else 1)

    @property
    def part(self) -> tuple[str, dict[str, Any]]:
        """The Algorithm's class as `module:Name`, and its arguments after the Setup."""
        raise NotImplementedError

    @property
    def has_critic(self) -> bool:
        """Whether the policy also estimates values."""
        return True

    @property
    def needs_whole_episodes(self) -> bool:
        """Whether a rollout holds complete episodes only."""
        return bool(self.whole_episodes)

    def kernel_obstacle(self, model: ModelConfig) -> str | None:
        """What of this algorithm the compiled kernels do not cover with that model, if anything."""
        return f"algo={self.name}"

    def for_check(self, total_steps: int) -> "AlgoConfig":
        """With settings under which the one short rollout of `rlrun check` leads to an update."""
        return self

    def search_space(self, config: Sections) -> dict[str, Sequence[Any]]:
        """By key, the values that `rlrun tune` tries, beside the present one."""
        rates = [float(f"{config.optim.lr * factor:.3g}") for factor in RATE_FACTORS]
        return {"optim.lr": rates} | ({"algo.gamma": DISCOUNTS} if config.env.stepwise else {})

    @property
    def state_source(self) -> str | None:
        """Where a rollout's `states` come from, if it is to have them."""
        return None

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        if not config.env.stepwise:
            yield "algo.bootstrap_payoffs", f"with env={config.env.name}, which has no time limit"
        if config.env.stepwise and not self.needs_whole_episodes:
            unless = ", unless the env has delayed_rewards" * (self.whole_episodes is None)
            yield (
                "algo.max_episode_steps",
                f"with algo={self.name}, which does not wait for whole episodes{unless}. To cut episodes short, "
                "give the env a time limit, as in env.kwargs.max_episode_steps=N",
            )


@dataclass(frozen=True)
class CustomAlgo(AlgoConfig):
    """The user's own `rlrun.Algorithm`."""

    id: str = key("", "Your `rlrun.Algorithm`, as `package.module:Name` or `./file.py:Name`.", path=True)
    kwargs: dict[str, Any] = key({}, "Arguments after the setup.")
    normalize_returns: bool | None = key(
        None,
        "For an `rlrun.OffPolicy` or `rlrun.PolicyGradient`: learn values in [units](../guide/algorithms.md#units) "
        "that fit the rewards; null does so unless its `ReplayConfig` or an estimator of its own says otherwise.",
    )

    @property
    def part(self) -> tuple[str, dict[str, Any]]:
        return self.id, self.kwargs

    def check(self) -> None:
        if not self.id:
            raise UsageError("algo=custom needs algo.id, such as algo.id=./file.py:Name.")


@dataclass(frozen=True)
class PolicyGradientAlgo(AlgoConfig):
    """REINFORCE, A2C and PPO differ only in these values."""

    builder = "rlrun.training.assembly.algorithms:policy_gradient"

    minibatch_size: int | None = key(
        None,
        "Transitions per update, or instances for batched problems; null is all of them.",
        low=1,
        high=1_000_000_000,
    )
    epochs: int = key(1, "Passes over each rollout.", low=1, high=10_000)
    gae_lambda: float = key(1.0, "GAE's lambda, used with a critic.", low=0, high=1)
    clip_range: float | None = key(None, "PPO's ratio clip; null is the plain policy gradient.", above=0)
    target_kl: float | None = key(None, "End an iteration's updates once KL passes 1.5 times this.", above=0)
    entropy_coef: float | None = key(0.0, "Weight of the entropy bonus; null derives it from the actions.", low=0)
    value_coef: float = key(0.5, "Weight of the critic's squared error.", low=0)
    baseline: str = key(
        "critic",
        "What returns are measured against: `central_critic` for several agents, the last two for batched problems.",
        choices=BASELINES,
    )
    critic_input: str = key(
        "auto",
        "With `central_critic`: the env's `state()`, or all agents' `observations`; `auto` is the first it has.",
        choices=("auto", "state", "observations"),
    )
    baseline_decay: float = key(0.8, "Share of the moving average, or fit, kept at each iteration.", low=0, below=1)
    baseline_every: int = key(
        100, "With `greedy_rollout`: iterations between t-tests of the policy against its frozen copy.", low=1
    )
    baseline_instances: int = key(1000, "With `greedy_rollout`: instances of each t-test.", low=2, high=10_000_000)
    normalize_advantages: bool = key(False, "Standardise each rollout's advantages.")
    normalize_returns: bool = key(False, "Divide rewards by the running deviation of the discounted return.")
    normalize_values: bool = key(False, "Let the critic learn targets that are standardised by running statistics.")
    noise_beta: float | None = key(
        0.0,
        "First color of Box actions' noise, which is white from step 300,000: 0 is white, 1 pink; null derives it.",
        low=0,
        high=2,
    )
    entropy_schedule: str = key("constant", "How `entropy_coef` falls to 0 over `total_steps`.", choices=SCHEDULES)
    clip_schedule: str = key("constant", "How `clip_range` falls to 0 over `total_steps`.", choices=SCHEDULES)
    objective: Any = key(None, "A [part](../guide/extending.md#an-objective) that replaces the loss.", path=True)
    estimator: Any = key(None, "A [part](../guide/extending.md#an-estimator) that replaces the advantages.", path=True)

    @property
    def part(self) -> tuple[str, dict[str, Any]]:
        return "rlrun.algos.policy_gradient:PolicyGradient", {}

    def kernel_obstacle(self, model: ModelConfig) -> str | None:
        return "algo.objective" if self.objective else None

    @property
    def has_critic(self) -> bool:
        return self.baseline == "critic"

    @property
    def learns_values(self) -> bool:
        """Whether there is a critic, in the policy or beside it."""
        return self.baseline in ("critic", "central_critic")

    @property
    def state_source(self) -> str | None:
        return self.critic_input if self.baseline == "central_critic" else None

    @property
    def needs_whole_episodes(self) -> bool:
        return bool(self.whole_episodes) or not self.learns_values

    def derived(self, env: EnvFacts) -> Iterator[tuple[str, Any]]:
        yield from super().derived(env)
        beta = NOISE_BETAS.get(env.box_actions, 0.0) if self.noise_beta is None else self.noise_beta
        if self.noise_beta is None and env.box_actions:
            yield "noise_beta", beta
        if self.entropy_coef is None:
            yield "entropy_coef", COLORED_ENTROPY if beta and env.box_actions else 0.0

    def search_space(self, config: Sections) -> dict[str, Sequence[Any]]:
        space = super().search_space(config) | {"algo.entropy_coef": (0.0, 0.001, 0.003, 0.01, 0.03)}
        if self.epochs > 1:
            space["algo.epochs"] = (max(1, self.epochs // 4), self.epochs // 2, self.epochs * 2)
        if config.env.stepwise:
            space["algo.rollout_steps"] = [max(1, int(self.rollout_length * factor)) for factor in ROLLOUT_FACTORS]
            space["algo.gae_lambda"] = (0.8, 0.9, 0.95, 0.98, 1.0)
        return space

    def check(self) -> None:
        for schedule, coefficient in (("entropy_schedule", "entropy_coef"), ("clip_schedule", "clip_range")):
            if getattr(self, schedule) != "constant" and not getattr(self, coefficient):
                raise UsageError(f"algo.{schedule} has nothing to lower. Set algo.{coefficient} above 0.")
        if self.estimator and self.baseline in ("starts_mean", "greedy_rollout", "moving_average", "linear"):
            object.__setattr__(self, "baseline", "none")  # the estimator takes the baseline's place
        if self.baseline == "greedy_rollout" and self.normalize_returns:
            raise UsageError(
                "algo.baseline=greedy_rollout compares unscaled returns. Set algo.normalize_returns=false; "
                "algo.normalize_advantages=true has a like effect."
            )
        if self.whole_episodes is False and not self.learns_values:
            raise UsageError(
                f"algo.baseline={self.baseline} needs whole episodes, since only a critic can value the rest "
                "of one. Set algo.whole_episodes=true or algo.baseline=critic."
            )

    def check_pairing(self, config: Sections) -> None:
        if self.state_source and not hasattr(config.env, "policies"):
            raise UsageError(
                "algo.baseline=central_critic needs several agents, as in env=pettingzoo, rllib or portfolio. "
                f"With env={config.env.name}, use algo.baseline=critic."
            )
        if self.baseline == "starts_mean" and getattr(config.env, "num_starts", 2) < 2:
            raise UsageError(
                "algo.baseline=starts_mean needs env.num_starts of at least 2. "
                "With one start, use algo.baseline=greedy_rollout, critic or moving_average."
            )
        if self.baseline in ("starts_mean", "greedy_rollout") and not config.env.decodes:
            raise UsageError(
                f"algo.baseline={self.baseline} solves one instance several times, which needs env=tsp, cvrp or "
                f"problem. With env={config.env.name}, use algo.baseline=critic, moving_average or none."
            )

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        yield from super().unused(config)
        baseline = f"with algo.baseline={self.baseline}"
        if self.estimator:
            yield "algo.gae_lambda", "with algo.estimator"
            if self.baseline == "none":
                yield "algo.baseline", "with algo.estimator, which takes the baseline's place"
        elif not self.learns_values:
            yield "algo.gae_lambda", f"{baseline}, which has no critic"
        if not self.learns_values:
            yield "algo.normalize_values", f"{baseline}, which has no critic"
        if not config.env.stepwise:
            yield "algo.noise_beta", f"with env={config.env.name}, whose actions are choices"
        if not self.state_source:
            yield "algo.critic_input", baseline
        elif not self.objective:
            yield "algo.value_coef", f"{baseline}, which has an optimizer of its own"
        if not self.learns_values and not self.objective:
            yield "algo.value_coef", f"{baseline}, which has no critic"
        if self.baseline not in ("moving_average", "linear", "greedy_rollout"):
            yield "algo.baseline_decay", baseline
        if self.baseline != "greedy_rollout":
            yield "algo.baseline_every algo.baseline_instances", baseline
        if self.epochs == 1 and self.minibatch_size is None and not self.objective:
            once = "with one update for each rollout; raise algo.epochs or set algo.minibatch_size"
            yield "algo.clip_range algo.clip_schedule algo.target_kl", once
