"""The process that hands one batch of jobs to a Hydra launcher: `python -m rlrun.sweep.submit TICKETS`.

Launchers block, log freely and take over signals, so they run apart from the sweep's own process.
"""

import json
import signal
import sys
import time
from pathlib import Path

from hydra import compose, initialize
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import read_write

from rlrun.errors import require
from rlrun.sweep.processes import POLL_SECONDS
from rlrun.sweep.tickets import Ticket
from rlrun.sweep.worker import Worker

BATCH_FILE = "batch.json"
# The launcher's own view of a job is only its number: it makes no folders, and leaves logging alone.
BARE_HYDRA = [
    "hydra.sweep.subdir=.",
    "hydra.output_subdir=null",
    "hydra.job.chdir=false",
    "hydra/job_logging=none",
]


def submit(folder: Path) -> None:
    batch = json.loads((folder / BATCH_FILE).read_text())
    initialize(version_base="1.3", job_name="rlrun")
    config = compose(overrides=[*BARE_HYDRA, "hydra.sweep.dir=."], return_hydra_config=True)
    with read_write(config.hydra):
        config.hydra.launcher = batch["launcher"]
    HydraConfig.instance().set_config(config)
    context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config))
    launcher = Plugins.instance().instantiate_launcher(context, Worker(folder), config)
    tickets = [Ticket(folder, number) for number in batch["jobs"]]
    if batch["detached"]:
        require("submitit", "slurm", "A sweep on Slurm")
        from rlrun.sweep.slurm import wait_for_each_job

        wait_for_each_job(tickets)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        for result in launcher.launch([[f"+job={number}"] for number in batch["jobs"]], 0):
            _ = result.return_value  # raises what a worker raised
    except SystemExit:
        if not batch["detached"]:
            _stop(tickets)
        raise


def _stop(tickets: list[Ticket]) -> None:
    """The sweep's process is gone. Its jobs save before this exit takes a local cluster down."""
    for ticket in tickets:
        ticket.withdraw()
    while any(ticket.is_alive() for ticket in tickets):
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    submit(Path(sys.argv[1]))
