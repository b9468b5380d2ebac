"""The process of a rank other than 0."""

import contextlib
import os
import pickle
import sys
import warnings
from pathlib import Path

from rlrun.compat.light_import import import_lightning, without_collection
from rlrun.config.objects import adopt
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Fault
from rlrun.runs.folder import RunFolder
from rlrun.streams import survive_closed_output
from rlrun.training.interrupts import Interrupts
from rlrun.training.reporter import Reporter


def main() -> None:
    """Train as the rank that the command line names, on the job that standard input brings."""
    rank = int(sys.argv[1])
    rendezvous = Path(sys.argv[2])
    ready = int(sys.argv[3])
    survive_closed_output()
    warnings.simplefilter("ignore")
    with Interrupts() as interrupts:
        with without_collection():
            import_lightning()
            from rlrun.training.distributed import Distributed
            from rlrun.training.rank_runner import RankRunner

        (config, hardware, path), objects = pickle.load(sys.stdin.buffer)
        adopt(objects)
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
