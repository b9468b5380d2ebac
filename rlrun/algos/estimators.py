"""From a Rollout to advantages and value targets."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch

from rlrun.algos.ranks import Ranks
from rlrun.collect.rollout import Rollout, Targets
from rlrun.envs.spaces.observations import Leaf
from rlrun.models.normalizer import CLIP, EPSILON, Normalizer, merge_moments

VALUE_MEMORY = 100_000  # the latest value targets that their running scale stands for
CENTER_WAIT = 10_000  # value targets, after which a new center would undo what the critic has learnt
CONSTANT = 1e-6  # numbers that differ by this share of their mean differ by rounding
LINEAR_WIDTH = 32  # observed numbers. A fit to more would follow the luck of one rollout.
RIDGE = 1e-3


class Estimator(ABC):
    """Subclass it for `algo.estimator`. It then has `gamma` and `gae_lambda` from the keys under `algo`."""

    @abstractmethod
    def estimate(self, rollout: Rollout) -> Targets:
        """The advantages and, for a critic, the value targets, each shaped like `rollout.rewards`."""

    def metrics(self) -> dict[str, float]:
        """Its own figures for the latest rollout."""
        return {}


def _carry_back(sums: np.ndarray, carried: np.ndarray) -> None:
    """sums[t] += carried[t] × sums[t + 1], from the last step to the first. Both arrays are overwritten.

    Each pass doubles the span that is summed, so 2,048 steps take 11 passes.
    """
    span = 1
    while span < len(sums):
        sums[:-span] += carried[:-span] * sums[span:]
        carried[:-span] = carried[:-span] * carried[span:]
        span *= 2


def discounted_sums(terms: np.ndarray, rollout: Rollout, decay: float) -> np.ndarray:
    """sums[t] = terms[t] + decay × sums[t + 1] within an episode, and 0 where not valid."""
    sums = np.where(rollout.valid, terms, 0).astype(np.float64)
    _carry_back(sums, (rollout.valid & ~rollout.ends) * float(decay))
    return sums.astype(np.result_type(terms, np.float32))


class Gae(Estimator):
    """Generalised advantage estimation (Schulman et al., 2016)."""

    def __init__(self, gamma: float, gae_lambda: float) -> None:
        self.gamma = gamma
        self.gae_lambda = gae_lambda

    def estimate(self, rollout: Rollout) -> Targets:
        """Discounted sums of the TD errors, with the λ-returns as value targets."""
        errors = rollout.rewards + self.gamma * rollout.next_values - rollout.values
        advantages = discounted_sums(errors, rollout, self.gamma * self.gae_lambda)
        return Targets(advantages, advantages + rollout.values)


class Returns(Estimator):
    """Whole-episode returns less a baseline, which is 0 in this class."""

    def __init__(self, gamma: float) -> None:
        self.gamma = gamma

    def estimate(self, rollout: Rollout) -> Targets:
        """Advantages alone, since there is no critic."""
        returns = rollout.credited(discounted_sums(rollout.rewards, rollout, self.gamma))
        return Targets((returns - self.baseline(returns, rollout)).astype(np.float32))

    def baseline(self, returns: np.ndarray, rollout: Rollout) -> np.ndarray | float:
        """Anything that broadcasts to `returns` [time, instances, slots]."""
        return 0.0


class MovingAverage(Returns):
    """One average for each step of an episode, since the return still to come shrinks as the end nears."""

    def __init__(self, gamma: float, decay: float, ranks: Ranks) -> None:
        super().__init__(gamma)
        self.decay = decay
        self.ranks = ranks
        self.averages = np.zeros(0)

    def baseline(self, returns: np.ndarray, rollout: Rollout) -> np.ndarray | float:
        """Updates the averages over all ranks, and returns each step's."""
        valid = rollout.valid
        positions = rollout.credit_positions()
        size = max(self.ranks.gather(int(positions.max()) + 1))
        sums = [np.bincount(positions[valid], weights, size) for weights in (returns[valid], None)]
        totals, counts = self.ranks.all_reduce_sum(np.array(sums, np.float64))
        means = totals[counts > 0] / counts[counts > 0]
        known = self.averages
        # Steps that no episode has reached before start from what they show now.
        averages = np.concatenate([known, means[len(known) :]])
        averages[: len(means)] += (1 - self.decay) * (means - averages[: len(means)])
        self.averages = averages
        return averages[positions] if len(averages) else 0.0


class LinearBaseline(MovingAverage):
    """Adds a least-squares fit of what the averages leave, much as in Duan et al. (2016).

    Its terms are the standardised `leaves` and their squares, each also times the step, since a state is worth less
    as a time limit nears.
    """

    def __init__(self, gamma: float, decay: float, ranks: Ranks, leaves: Sequence[Leaf]) -> None:
        super().__init__(gamma, decay, ranks)
        self.widths = {leaf.name: leaf.width for leaf in leaves}
        width = sum(self.widths.values())
        self.normalizer = Normalizer((width,))
        terms = 2 * (1 + 2 * width)
        self.products = np.zeros((terms, terms + 1))  # fading sums, of each term with the others and with the residual

    def baseline(self, returns: np.ndarray, rollout: Rollout) -> np.ndarray:
        """Updates the averages and the fit over all ranks, and returns each state's value."""
        valid = rollout.valid
        values = np.zeros(valid.shape) + super().baseline(returns, rollout)
        obs = np.hstack([rollout.obs[name][valid].reshape(-1, width) for name, width in self.widths.items()])
        self.normalizer.update(obs, self.ranks.all_reduce_sum)
        scaled = self.normalizer(torch.from_numpy(obs)).numpy()
        timeless = np.hstack([np.ones((len(obs), 1)), scaled, scaled**2])
        elapsed = rollout.credit_positions()[valid, None] / len(self.averages)
        terms = np.hstack([timeless, timeless * elapsed])
        products = terms.T @ np.column_stack([terms, (returns - values)[valid]])
        self.products = self.decay * self.products + self.ranks.all_reduce_sum(products)
        ridge = RIDGE * max(self.products[0, 0], 1) * np.eye(len(products))
        values[valid] += terms @ np.linalg.solve(self.products[:, :-1] + ridge, self.products[:, -1])
        return values


class StartsMean(Returns):
    """The mean over an instance's starts (POMO: Kwon et al., 2020)."""

    def baseline(self, returns: np.ndarray, rollout: Rollout) -> np.ndarray:
        """The mean return of each instance, [instances, 1]."""
        return returns[0].mean(-1, keepdims=True)


class EstimatorWrapper(Estimator):
    """Changes what goes into an `inner` estimator, or what comes out."""

    inner: Estimator

    def metrics(self) -> dict[str, float]:
        """The inner estimator's."""
        return self.inner.metrics()


class ScaledRewards(EstimatorWrapper):
    """Another estimator, on rewards divided by the running deviation of the discounted return."""

    def __init__(self, inner: Estimator, gamma: float, ranks: Ranks) -> None:
        self.inner = inner
        self.gamma = gamma
        self.ranks = ranks
        self.moments = np.zeros((3, 1))
        self.running: np.ndarray | None = None  # each row's discounted return so far

    def estimate(self, rollout: Rollout) -> Targets:
        """Updates the running deviation, then estimates on the scaled and clipped rewards."""
        returns = np.where(rollout.valid, rollout.rewards, 0).astype(np.float64)
        carried = (rollout.valid & ~rollout.ends) * float(self.gamma)
        if rollout.final:
            carried[~rollout.valid & ~rollout.ends] = 1  # the padding before an agent's turns
        if self.running is not None:
            returns[0] += self.running
        # These sums run forwards in time, and step t takes over what step t - 1 carries.
        _carry_back(returns[::-1], np.roll(carried, 1, axis=0)[::-1])
        self.running = returns[-1] * carried[-1]
        self.moments = merge_moments(self.moments, returns[rollout.valid].reshape(-1, 1), self.ranks.all_reduce_sum)
        _, mean, variance = self.moments[:, 0]
        # Returns that never vary have no deviation, so their size stands in for it.
        scale = math.sqrt(variance) if variance > EPSILON * mean**2 else abs(mean) or 1.0
        rewards = np.clip(rollout.rewards / scale, -CLIP, CLIP).astype(np.float32)
        return self.inner.estimate(dataclasses.replace(rollout, rewards=rewards))


class StandardizedValues(EstimatorWrapper):
    """Another estimator, for a critic whose value v stands for `center + scale * v` in the env's units.

    `center` is the constant value that fits the first rollout whose rewards vary, so a fixed cost or fee hides no
    signal. It then stays, since a moving one would shift the values of rare states too. `scale` is the targets' running
    distance from it. `inner` sees the env's units, and its advantages are divided by the scale.
    """

    def __init__(self, inner: Estimator, gamma: float, ranks: Ranks) -> None:
        self.inner = inner
        self.gamma = gamma
        self.ranks = ranks
        self.center = 0.0
        self.awaits_center = False  # every reward so far has been one number, other than 0
        self.scale = 0.0
        self.count = 0.0  # of the targets that the scale stands for

    def estimate(self, rollout: Rollout) -> Targets:
        """Estimates in the units that the critic has learnt, and then updates the scale."""
        terminated = rollout.terminated()
        if not self.count or (self.awaits_center and self.count < CENTER_WAIT):
            self._find_center(rollout, terminated)
        values = self.center + self.scale * rollout.values.astype(np.float64)
        next_values = np.where(terminated, 0, self.center + self.scale * rollout.next_values.astype(np.float64))
        targets = self.inner.estimate(dataclasses.replace(rollout, values=values, next_values=next_values))
        assert targets.values is not None
        distances = targets.values - self.center
        seen = rollout.flattened(distances).astype(np.float64)
        count, squares = self.ranks.all_reduce_sum(np.array([seen.size, np.square(seen).sum()])).tolist()
        if count:
            self.scale = math.sqrt((self.count * self.scale**2 + squares) / (self.count + count))
            self.count = min(self.count + count, VALUE_MEMORY)
        scale = self.scale or 1.0  # every target has been the center
        advantages = (targets.advantages / scale).astype(np.float32)
        return Targets(advantages, (distances / scale).astype(np.float32), targets.extras)

    def _find_center(self, rollout: Rollout, terminated: np.ndarray) -> None:
        """It is 0 while rewards do not vary: beside a constant cost, unseen states then look better, which explores."""
        rewards = rollout.flattened(rollout.rewards).astype(np.float64)
        ended = rollout.flattened(terminated)
        compared = rewards[~ended] if self.count else rewards  # a goal's own reward is no reason to stop exploring
        sums = [rewards.size, rewards.sum(), ended.sum(), compared.size, compared.sum(), np.square(compared).sum()]
        count, total, ends, size, first, second = self.ranks.all_reduce_sum(np.array(sums)).tolist()
        decay = count - self.gamma * (count - ends)
        varies = size * second - first**2 > (CONSTANT * first) ** 2
        self.awaits_center = bool(total) and not varies
        if varies and decay:
            self.center = total / decay
            self.scale = 0.0
            self.count = 0.0


def standardized(advantages: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Zero mean and unit deviation over the valid entries; all zero if they differ by rounding at most."""
    seen = advantages[valid].astype(np.float64)
    if seen.size < 2:
        return advantages
    mean = seen.sum() / seen.size
    seen -= mean
    deviation = math.sqrt((seen * seen).sum() / seen.size)  # a long dot product rounds by BLAS's thread count
    if deviation <= CONSTANT * abs(mean):
        return np.zeros_like(advantages)
    return ((advantages - mean) / deviation).astype(np.float32)


@np.errstate(all="ignore")  # a NaN or inf is for the guards to report
def explained_variance(values: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """1 is a perfect critic, and 0 one no better than a constant. Targets that do not vary have no such figure."""
    targets = targets.astype(np.float64)
    variance = targets.var()
    return {"train/explained_variance": float(1 - (targets - values).var() / variance)} if variance > 0 else {}
