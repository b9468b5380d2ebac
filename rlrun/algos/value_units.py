"""The units in which an off-policy algorithm learns its values, so that those of the rewards do not matter."""

import math

import numpy as np
import torch

from rlrun.algos.ranks import Ranks
from rlrun.algos.replay import Transitions
from rlrun.models.normalizer import ROUNDING

LONGEST_HORIZON = 1_000  # stands in where nothing is discounted and no episode has terminated


class ValueUnits:
    """A value v of the network stands for `center + scale * v` in the env's units.

    `center` is the constant value that fits the transitions sampled so far on average. Taking it off is shaping by a
    constant potential (Ng et al., 1999), which keeps the best policy also where episodes terminate. `scale` is so many
    `deviations` of a return, if what remains of each reward were independent.
    """

    def __init__(self, deviations: float = 1.0, least_scale: float = 0.0) -> None:
        self.deviations = deviations
        self.least_scale = least_scale
        self.center = 0.0
        self.scale = 1.0
        self.products = np.zeros((3, 3))  # sums over all samples, of each pair of 1, the reward and 1 - discount

    def convert(self, batch: Transitions, ranks: Ranks) -> Transitions:
        """Take in every rank's minibatch, and give this one's rewards in the new units."""
        terms = np.empty((3, len(batch.rewards)))
        terms[0] = 1
        terms[1] = batch.rewards.numpy(force=True)
        terms[2] = 1 - batch.discounts.numpy(force=True)
        self.products += ranks.all_reduce_sum(terms.dot(terms.T))
        (count, rewards, decay), (_, squares, mixed), (_, _, decay_squares) = self.products.tolist()
        self.center = rewards / decay if decay else 0.0
        residual = squares - 2 * self.center * mixed + self.center**2 * decay_squares
        variance = max(residual, ROUNDING**2 * squares) / max(decay, count / LONGEST_HORIZON)
        self.scale = max(self.deviations * math.sqrt(variance), self.least_scale)
        factor = 1 / self.scale if self.scale else 0.0  # every reward so far was 0
        scaled = torch.from_numpy(np.dot((0, factor, -self.center * factor), terms).astype(np.float32))
        return batch._replace(rewards=scaled if batch.rewards.is_cpu else scaled.to(batch.rewards.device))
