"""The experiments on the env, in the order that they run."""

import contextlib

from rlrun.diagnosis.deadline import harmless
from rlrun.diagnosis.env.action_effect import action_effect
from rlrun.diagnosis.env.distinct import seeds_matter
from rlrun.diagnosis.env.lab import Lab
from rlrun.diagnosis.env.observations import observations
from rlrun.diagnosis.env.repeats import repeats
from rlrun.diagnosis.env.reward_delay import reward_delay
from rlrun.guards.records import Warn

# Each may use what those before it have left in the lab.
EXPERIMENTS = (repeats, seeds_matter, action_effect, observations, reward_delay)


def run_experiments(lab: Lab, warn: Warn) -> None:
    """Stops at the first fault of the env, or when the lab's time is up."""
    with contextlib.closing(lab), harmless("The experiments on the env"):
        lab.begin()
        for experiment in EXPERIMENTS:
            for record in experiment(lab):
                warn(record)
