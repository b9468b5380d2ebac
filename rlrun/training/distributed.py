"""Several ranks on one machine: starting them, and the collectives that keep them equal."""

import contextlib
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed

from rlrun.algos.ranks import Ranks
from rlrun.config.objects import for_another_process
from rlrun.guards.records import Fault, Record
from rlrun.training.hardware import Hardware

# Others wait while rank 0 evaluates. A rank that dies closes its sockets, which ends any wait at once.
PATIENCE = timedelta(hours=12)


class Distributed(Ranks):
    """Each collective opens with a roll call, which a rank with a fault answers in place of going on."""

    def __init__(self, rank: int, size: int, rendezvous: Path, hardware: Hardware) -> None:
        self.rank, self.size = rank, size
        self.agreed: Fault | None = None
        self.children: list[subprocess.Popen[bytes]] = []
        loopback = next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", loopback)
        backend = "gloo" if hardware.accelerator == "cpu" else "cpu:gloo,cuda:nccl"
        store = distributed.FileStore(str(rendezvous), size)  # a file:// address cannot hold every path
        store.set_timeout(PATIENCE)
        distributed.init_process_group(backend, timeout=PATIENCE, world_size=size, rank=rank, store=store)
        self.objects = distributed.new_group(backend="gloo", timeout=PATIENCE)

    def total(self, values: np.ndarray) -> np.ndarray:
        tensor = torch.tensor(values)
        self._together(lambda: distributed.all_reduce(tensor))
        return tensor.numpy()

    def average(self, tensor: torch.Tensor) -> None:
        self._together(lambda: distributed.all_reduce(tensor))
        tensor /= self.size

    def gather(self, item: Any) -> list[Any]:
        items: list[Any] = [None] * self.size
        self._together(lambda: distributed.all_gather_object(items, item, self.objects))
        return items

    def abort(self, fault: Fault) -> Fault:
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
        for child in self.children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(1)
        dead = [(rank, child.returncode) for rank, child in enumerate(self.children, 1) if child.returncode]
        rank, code = dead[0] if dead else (None, None)
        message = f"rank {rank} died with exit code {code}." if dead else f"the ranks lost contact: {error}"
        hint = "Look above for its last words: a crash in native code or a lack of memory is usual. Resume the run."
        return Fault(Record("rank_died", message, hint, "env", rank=rank))

    def close(self) -> None:
        distributed.destroy_process_group()


@contextlib.contextmanager
def lead_ranks(size: int, hardware: Hardware, job: Any) -> Iterator[Ranks]:
    """Be rank 0, and start the others on `job`, which rank.py reads."""
    if size == 1:
        yield Ranks()
        return
    children = []
    with tempfile.TemporaryDirectory(prefix="rlrun-") as scratch:
        rendezvous = Path(scratch) / "rendezvous"
        try:
            handshakes = [_start(rank, size, rendezvous, job) for rank in range(1, size)]
            children = [child for child, _ in handshakes]
            for rank, (_, ready) in enumerate(handshakes, 1):
                with open(ready, "rb") as pipe:
                    if not pipe.read(1):
                        raise RuntimeError(f"Rank {rank} could not start; its error is above.")
            with contextlib.closing(Distributed(0, size, rendezvous, hardware)) as ranks:
                ranks.children = children
                yield ranks
        finally:
            for child in children:
                assert child.stdin
                child.stdin.close()  # which tells it to leave
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(10)
                child.kill()
                child.wait()


def _start(rank: int, size: int, rendezvous: Path, job: Any) -> tuple[subprocess.Popen[bytes], int]:
    ready, theirs = os.pipe()
    # As torchrun and Lightning set them, for envs that pick a port or a device by rank.
    names = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(size)}
    child = subprocess.Popen(
        [sys.executable, "-m", "rlrun.training.rank", str(rank), str(rendezvous), str(theirs)],
        stdin=subprocess.PIPE,
        pass_fds=[theirs],
        start_new_session=True,
        env={**os.environ, **names, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )
    os.close(theirs)
    assert child.stdin
    # Through a pipe, since the config may hold secrets that no file or command line should.
    pickle.dump((job, for_another_process(job)), child.stdin)
    child.stdin.flush()
    return child, ready
