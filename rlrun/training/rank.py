"""The process of a rank other than 0."""

import contextlib
import os
import pickle
import sys
import threading
import time
import warnings
from pathlib import Path

from rlrun.config.objects import adopt
from rlrun.errors import UsageError
from rlrun.guards.records import Fault
from rlrun.runs.folder import RunFolder
from rlrun.streams import survive_closed_output
from rlrun.training.imports import import_lightning, without_collection
from rlrun.training.interrupts import Interrupts
from rlrun.training.reporter import Reporter


def _follow_rank_zero() -> None:
    """Standard input closes when rank 0 ends, however it ends."""
    os.read(0, 1)
    time.sleep(1)  # for the envs to close
    os._exit(0)


def main() -> None:
    rank, rendezvous, ready = int(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    survive_closed_output()
    warnings.simplefilter("ignore")
    with Interrupts() as interrupts:
        with without_collection(freeze=True):
            import_lightning()
            from rlrun.training.distributed import Distributed
            from rlrun.training.rank_runner import RankRunner

        (config, hardware, path), objects = pickle.load(sys.stdin.buffer)
        adopt(objects)
        threading.Thread(target=_follow_rank_zero, daemon=True).start()
        os.write(ready, b"1")
        os.close(ready)
        ranks = Distributed(rank, config.trainer.devices, rendezvous, hardware)
        # Rank 0 reports these.
        with contextlib.closing(ranks), contextlib.suppress(Fault, UsageError):
            runner = RankRunner(config, hardware, RunFolder(path), Reporter(), ranks)
            with runner.working():
                runner.train(interrupts)


if __name__ == "__main__":
    main()
