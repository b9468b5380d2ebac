"""The experiments on the model that need only a few observations."""

from rlrun.collect.actor import TorchActor
from rlrun.collect.rollout import Batch
from rlrun.diagnosis.deadline import harmless
from rlrun.diagnosis.model.batch_rows import batch_rows
from rlrun.diagnosis.model.empty_rows import empty_rows
from rlrun.diagnosis.model.raw_outputs import spread_rows
from rlrun.diagnosis.model.squashed_outputs import squashed_outputs
from rlrun.guards.records import Warn

EXPERIMENTS = (batch_rows, empty_rows, squashed_outputs)


def run_experiments(twin: TorchActor, batch: Batch, warn: Warn) -> None:
    batch = spread_rows(batch)
    for experiment in EXPERIMENTS:
        with harmless("An experiment on the model"):
            for record in experiment(twin, batch):
                warn(record)
