"""Early warnings, judged on each row of metrics, and the advice whose key depends on the algorithm."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.guards.diagnostics import Diagnostic
from rlrun.guards.values import element_name, spell

# Raising any of these makes a policy try more.
EXPLORING = ("entropy_coef", "epsilon_steps", "target_entropy")
# Set so that the shipped presets raise none of them. docs/reference/codes.md quotes most.
STD_HIGH = 2.7
STD_LOW = 0.01
ENTROPY_LOW = 0.005
EARLY_SHARE = 0.1
KL_HIGH = 1.0
STEP_HIGH = 1.0
STEP_LOW = 1e-7
VALUE_LOSS_HIGH = 1e8
OBS_HIGH = 100.0
OBS_LOW = 1e-4
# Random play finishes Acrobot about once in 50 episodes, of 500 steps each.
FLAT_EPISODES = 300
FLAT_MIN_STEPS = 5_000
FLAT_STEPS = 150_000
ENDLESS_EPISODE = 1_500
ENDLESS_STEPS = 10_000
SURELY_ENDLESS = 200_000


@dataclass(frozen=True)
class WatchedSettings:
    """The settings that the warnings are judged by, or quote."""

    total_steps: int
    lr: float
    entropy_coef: float
    gamma: float
    algo_keys: Mapping[str, Any]
    normalizes_obs: bool = False


class PolicyWatcher:
    """Follows one policy's entropy, KL, value loss and step sizes."""

    def __init__(self, settings: WatchedSettings, agent: str | None) -> None:
        self.settings = settings
        self.agent = agent
        self.whose = f"agent {agent}'s" if agent else "the policy's"
        self.largest_change = 0.0

    def review(
        self, signals: Mapping[str, float], steps: int, improved: bool, largest_reward: float
    ) -> Iterator[Diagnostic]:
        """`signals` are this policy's metrics; `improved` says whether the return has risen since the start."""
        yield from self._exploration(signals, steps, improved)
        yield from self._updates(signals)
        value_loss = signals.get("loss/value", 0.0)
        largest_value = largest_reward / max(1 - self.settings.gamma, 1e-3)
        scaled = scales_rewards(self.settings.algo_keys)
        if value_loss > VALUE_LOSS_HIGH and largest_value**2 > value_loss / 100 and not scaled:
            message = (
                f"{self.whose} value loss is {spell(value_loss)}, as rewards or returns reach {spell(largest_reward)}."
            )
            hint = f"{shrink_rewards(self.settings.algo_keys).capitalize()}."
            yield self._record("value_loss_runaway", message, hint, "env")
        elif value_loss > (VALUE_LOSS_HIGH if scaled else 100 * (largest_value**2 + 100)):
            message = f"{self.whose} value loss is {spell(value_loss)}, far more than the rewards can explain."
            hint = f"Lower optim.lr={self.settings.lr:g}{or_normalize_obs(self.settings.normalizes_obs)}."
            yield self._record("value_loss_runaway", message, hint, "optimizer")

    def _exploration(self, signals: Mapping[str, float], steps: int, improved: bool) -> Iterator[Diagnostic]:
        coefficient = f"algo.entropy_coef={self.settings.entropy_coef:g}"
        if "guards/std_max" in signals:
            if signals["guards/std_max"] > STD_HIGH:
                message = (
                    f"{self.whose} entropy is exploding: its action std has grown to {signals['guards/std_max']:.3g}"
                )
                hint = f"Lower {coefficient}: for Box actions the bonus rewards an ever larger std."
                if not self.settings.entropy_coef:
                    hint = f"With {coefficient} already, lower optim.lr or model.init_log_std."
                yield self._record("entropy_exploding", f"{message}, with {coefficient}.", hint, "model", "log_std")
            if signals["guards/std_min"] < STD_LOW:
                message = f"{self.whose} action std has collapsed to {signals['guards/std_min']:.3g}, near its bound."
                hint = f"Raise {coefficient}, or lower optim.lr."
                yield self._record("entropy_collapsed", message, hint, "model", "log_std")
        elif signals.get("loss/entropy", 1.0) < ENTROPY_LOW and (
            not improved or steps < EARLY_SHARE * self.settings.total_steps
        ):
            message = f"{self.whose} entropy has collapsed to {signals['loss/entropy']:.2g}: it has stopped exploring."
            hint = f"Unless the task is solved, lower optim.lr={self.settings.lr:g} or raise {coefficient}."
            yield self._record("entropy_collapsed", message, hint, "model")

    def _updates(self, signals: Mapping[str, float]) -> Iterator[Diagnostic]:
        lower = f"Lower optim.lr={self.settings.lr:g}"
        change = signals.get("guards/weight_change")
        if change is not None and change > STEP_HIGH:
            message = f"one iteration moves {self.whose} weights by {change:.3g} times their size."
            yield self._record("step_too_large", message, f"{lower}.", "optimizer", "optim.lr")
        if signals.get("loss/kl", 0.0) > KL_HIGH:
            message = f"{self.whose} KL per update has reached {spell(signals['loss/kl'])}; about 0.02 is usual."
            hint = f"{lower} or algo.epochs, or set algo.target_kl=0.03."
            yield self._record("kl_runaway", message, hint, "optimizer")
        if signals.get("guards/ratio_overflows"):
            message = f"{self.whose} probability ratio overflowed, and was clamped."
            yield self._record("ratio_overflow", message, f"{lower}, or set algo.target_kl=0.03.", "optimizer")
        if signals.get("guards/gradient_overflows"):
            message = f"{self.whose} gradient norm overflowed float32; it was clipped in float64."
            advice = shrink_rewards(self.settings.algo_keys) + or_normalize_obs(self.settings.normalizes_obs)
            hint = f"Look for very large inputs or rewards: {advice}."
            yield self._record("gradient_overflow", message, hint, "model")
        self.largest_change = max(self.largest_change, change or 0.0)
        if change is not None and self.largest_change < STEP_LOW and signals["train/updates"] >= 3:
            flat = not signals.get("guards/gradient_norm")
            message = f"{self.whose} weights are not moving" + (": every gradient is 0." if flat else ".")
            hint = f"Raise optim.lr={self.settings.lr:g} or optim.max_grad_norm."
            if flat:
                hint = "Check that rewards differ between actions, and that the model's outputs are not saturated."
            yield self._record("weights_not_moving", message, hint, "model" if flat else "optimizer")

    def review_scale(self, name: str, samples: np.ndarray) -> Iterator[Diagnostic]:
        """`samples` [n, ...] of a leaf that reaches the network as it is."""
        sizes = np.sqrt(np.square(samples, dtype=np.float64).mean(0))
        if sizes.size and (sizes.max() > OBS_HIGH or 0 < sizes.max() < OBS_LOW):
            field = element_name(name, np.unravel_index(sizes.argmax(), sizes.shape))
            message = f"observations are badly scaled: {field} is typically of size {spell(sizes.max())}, not near 1."
            yield self._record("obs_badly_scaled", message, "Set model.normalize_obs=true.", "env", field)

    def _record(self, code: str, message: str, hint: str, source: str, field: str | None = None) -> Diagnostic:
        return Diagnostic(code, message, hint, source, field, self.agent)


class EnvWatcher:
    """Follows whether rewards and episodes give anything to learn from."""

    def __init__(self, algo_keys: Container[str] = (), could_relabel: bool = False) -> None:
        self.algo_keys = algo_keys
        self.could_relabel = could_relabel  # the env has goals, and hindsight is off
        self.seen: dict[str, Any] = {
            "episodes": 0,
            "last_ending": 0,
            "largest_reward": 0.0,
            "first_return": None,
        }
        self.seen["ranges"] = {}

    def see(self, name: str, low: float, high: float) -> None:
        """Widen the range that `name`, a policy's rewards or the episodes' returns or lengths, has covered."""
        known = self.seen["ranges"].get(name, (low, high))
        self.seen["ranges"][name] = (min(low, known[0]), max(high, known[1]))
        # Returns count too, since a rare large reward may fall outside the rollouts that are looked at.
        if "length" not in name:
            self.seen["largest_reward"] = max(self.seen["largest_reward"], -low, high)

    def improved(self, mean_return: float | None) -> bool:
        """Whether `mean_return` is above the first one that was seen."""
        if self.seen["first_return"] is None:
            self.seen["first_return"] = mean_return
            return False
        return mean_return is None or mean_return > self.seen["first_return"]

    def see_whole_episodes(self, length: float) -> None:
        """Episodes of this length have ended, in training or in an evaluation."""
        self.seen["whole_length"] = max(self.seen.get("whole_length", 0.0), length)

    def review(self, steps: int, episodes: int, longest: int, last: bool, cut: bool = False) -> Iterator[Diagnostic]:
        """`episodes` have ended since the last review, and the `longest` is still going. None follows the `last`.

        With `cut`, an evaluation has just waited in vain for an episode's end.
        """
        seen = self.seen
        seen["episodes"] += episodes
        seen["last_ending"] = steps if episodes else seen["last_ending"]
        # Many copies take many steps before a long episode's end, so their number alone shows nothing.
        overdue = longest >= max(ENDLESS_EPISODE, 2 * seen.get("whole_length", 0.0))
        endless = overdue and (cut or last or longest >= SURELY_ENDLESS)
        if endless and steps - seen["last_ending"] >= ENDLESS_STEPS:
            yield Diagnostic(
                "no_episode_end",
                f"no episode has ended for {steps - seen['last_ending']:,} steps, so there is no return to report.",
                "If episodes should end, set `terminated` in step(), or add a TimeLimit to env.wrappers."
                + f" If they last over {longest:,} steps, raise total_steps or lower env.num_envs." * (not cut),
                "env",
            )
        varied = any(low != high for low, high in seen["ranges"].values())
        enough = FLAT_EPISODES // 2 if last else FLAT_EPISODES
        # Many copies reach any number of steps before the first episode's end, where the reward may be.
        long_enough = steps >= FLAT_STEPS and (seen["episodes"] or endless)
        if not varied and (long_enough or (steps >= FLAT_MIN_STEPS and seen["episodes"] >= enough)):
            yield Diagnostic(
                "no_learning_signal",
                f"neither the reward nor the episode length has varied in {steps:,} steps: "
                "there is nothing to learn from.",
                f"Check that step() computes the reward. If it is sparse, shape it or {explore_more(self.algo_keys)}."
                + " This env has goals: try algo.hindsight=true, with algo=sac or dqn." * self.could_relabel,
                "env",
                "reward",
            )


def exploration_key(algo: Container[str]) -> str | None:
    """The key that makes an algorithm with these keys explore more."""
    return next((f"algo.{name}" for name in EXPLORING if name in algo), None)


def explore_more(algo: Container[str]) -> str:
    """Advice to explore more, by its key if there is one."""
    key = exploration_key(algo)
    return f"raise {key}" if key else "explore more"


def scales_rewards(algo: Mapping[str, Any]) -> bool:
    """Whether these keys of `algo` keep the rewards' size from the critic."""
    return bool(algo.get("normalize_returns") or algo.get("normalize_values"))


def scaling_key(algo: Mapping[str, Any]) -> str | None:
    """The key to turn on, if nothing scales the rewards yet. For a critic it is the one that clips none of them."""
    if scales_rewards(algo) or algo.get("normalize_returns") is not False:
        return None
    has_critic = algo.get("baseline") in ("critic", "central_critic")
    return "algo.normalize_values" if has_critic else "algo.normalize_returns"


def shrink_rewards(algo: Mapping[str, Any]) -> str:
    """Advice against large rewards, by its key if there is one that is off."""
    key = scaling_key(algo)
    return f"set {key}=true" if key else "scale the env's rewards down"


def or_normalize_obs(is_on: bool) -> str:
    """The end of some advice, which names model.normalize_obs unless that is on."""
    return "" if is_on else ", or set model.normalize_obs=true"
