"""Several ranks on one machine: starting them, and the collectives that keep them equal."""

import contextlib
import os
import pickle
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import distributed

from rlrun.algos.ranks import Ranks
from rlrun.config.objects import for_another_process
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.processes import ChildProcess, describe_exit
from rlrun.training.hardware import Hardware

# Others wait while rank 0 evaluates. A rank that dies closes its sockets, which ends any wait at once.
PATIENCE = timedelta(hours=12)
# How long a rank has to close its envs once rank 0 has left.
LEAVING_SECONDS = 10.0


class Distributed(Ranks):
    """Each collective opens with a roll call, which a rank with a fault answers in place of going on."""

    def __init__(self, rank: int, size: int, rendezvous: Path, hardware: Hardware) -> None:
        self.rank = rank
        self.size = size
        self.agreed: Fault | None = None
        self.children: list[ChildProcess] = []
        loopback = next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", loopback)
        backend = "gloo" if hardware.accelerator == "cpu" else "cpu:gloo,cuda:nccl"
        store = distributed.FileStore(str(rendezvous), size)  # a file:// address cannot hold every path
        store.set_timeout(PATIENCE)
        distributed.init_process_group(backend, timeout=PATIENCE, world_size=size, rank=rank, store=store)
        self.objects = distributed.new_group(backend="gloo", timeout=PATIENCE)

    def all_reduce_sum(self, values: np.ndarray) -> np.ndarray:
        """The sum of all ranks' arrays."""
        tensor = torch.tensor(values)
        self._together(lambda: distributed.all_reduce(tensor))
        return tensor.numpy()

    def average(self, tensor: torch.Tensor) -> None:
        """Average a tensor over the ranks, in place."""
        self._together(lambda: distributed.all_reduce(tensor))
        tensor /= self.size

    def gather(self, item: Any) -> list[Any]:
        """Every rank's value, in the order of the ranks."""
        items: list[Any] = [None] * self.size
        self._together(lambda: distributed.all_gather_object(items, item, self.objects))
        return items

    def abort(self, fault: Fault) -> Fault:
        """Tell the other ranks of a fault. Returns the one that all of them report."""
        if fault is not self.agreed:
            fault.record.rank = self.rank
            with contextlib.suppress(Fault):
                self._together(lambda: None, fault)
        return self.agreed or fault

    def _together(self, collective: Callable[[], Any], own: Fault | None = None) -> None:
        try:
            faults = torch.tensor(int(own is not None))
            distributed.all_reduce(faults)
            if not faults:
                collective()
                return
            reports: list[Any] = [None] * self.size
            distributed.all_gather_object(reports, own and (own.record, own.evidence), self.objects)
            self.agreed = Fault(*next(report for report in reports if report))
        except RuntimeError as error:
            self.agreed = own or self._lost(error)
        raise self.agreed

    def _lost(self, error: RuntimeError) -> Fault:
        codes = {rank: child.wait(1) for rank, child in enumerate(self.children, 1)}
        rank, code = next(((rank, code) for rank, code in codes.items() if code), (None, 0))
        message = f"rank {rank} died: it {describe_exit(code)}." if code else f"the ranks lost contact: {error}"
        hint = "Look above for its last words: a crash in native code or a lack of memory is usual. Resume the run."
        return Fault(Diagnostic("rank_died", message, hint, "env", rank=rank))

    def close(self) -> None:
        """Leave the process group."""
        distributed.destroy_process_group()


@contextlib.contextmanager
def lead_ranks(size: int, hardware: Hardware, job: Any) -> Iterator[Ranks]:
    """Be rank 0, and start the others on `job`, which rank.py reads."""
    if size == 1:
        yield Ranks()
        return
    with tempfile.TemporaryDirectory(prefix="rlrun-") as scratch, contextlib.ExitStack() as stack:
        rendezvous = Path(scratch) / "rendezvous"
        started = [stack.enter_context(_start(rank, size, rendezvous, job)) for rank in range(1, size)]
        for rank, (_, ready) in enumerate(started, 1):
            if not ready.read(1):
                raise RuntimeError(f"Rank {rank} could not start; its error is above.")
        with contextlib.closing(Distributed(0, size, rendezvous, hardware)) as ranks:
            ranks.children = [child for child, _ in started]
            yield ranks


@contextlib.contextmanager
def _start(rank: int, size: int, rendezvous: Path, job: Any) -> Iterator[tuple[ChildProcess, IO[bytes]]]:
    """A rank's process, and the pipe on which it says that it is ready."""
    ready, theirs = os.pipe()
    # As torchrun and Lightning set them, for envs that pick a port or a device by rank.
    env = os.environ | {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(size)}
    options: dict[str, Any] = {"stdin": subprocess.PIPE, "pass_fds": [theirs], "grace": LEAVING_SECONDS}
    child = ChildProcess.python("rlrun.training.rank", rank, rendezvous, theirs, env=env, **options)
    os.close(theirs)
    try:
        assert child.stdin
        with open(ready, "rb") as pipe:
            # Through a pipe, since the config may hold secrets that no file or command line should.
            pickle.dump((job, for_another_process(job)), child.stdin)
            child.stdin.flush()
            yield child, pipe
    finally:
        child.close(LEAVING_SECONDS)
