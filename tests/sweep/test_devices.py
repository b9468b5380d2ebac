import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun.compat.cgroups import cpu_quota
from rlrun.errors import UsageError
from rlrun.sweep.devices import Machine, Pool, select_devices, visible_gpus

CORES = Machine(tuple(range(8)), 8)
GPUS = Machine(tuple(range(8)), 8, ("3", "5"))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    gpus=st.integers(0, 4),
    cores=st.integers(1, 9),
    per_device=st.integers(1, 3),
    moves=st.lists(st.integers(-4, 4), max_size=40),
)
def test_no_slot_ever_holds_two_jobs(gpus, cores, per_device, moves):
    pool = Pool(Machine(tuple(range(cores)), cores, tuple(map(str, range(gpus)))), per_device)
    held = []
    for move in moves:
        if move > 0 and (lease := pool.acquire(move)):
            assert len({slot.device for slot in lease.slots}) == move
            held.append(lease)
        elif move <= 0 and held:
            pool.release(held.pop(move % len(held)))
        devices = [device for lease in held for device in (lease.gpus if gpus else lease.cores)]
        assert all(devices.count(device) <= per_device for device in devices)
        assert pool.has_room == (len(devices) < (gpus or cores) * per_device)


def test_a_freed_gpu_is_the_one_leased_next():
    pool = Pool(GPUS)
    first = pool.acquire(1)
    second = pool.acquire(1)
    assert (first.gpus, first.cores, second.gpus, second.cores) == (["3"], [0, 1, 2, 3], ["5"], [4, 5, 6, 7])
    assert pool.acquire(1) is None
    pool.release(second)
    assert pool.acquire(1).gpus == ["5"]


def test_jobs_spread_over_gpus_before_they_share_one():
    pool = Pool(GPUS, jobs_per_device=2)
    assert [str(pool.acquire(1)) for _ in range(4)] == ["gpu 3", "gpu 5", "gpu 3", "gpu 5"]


@pytest.mark.parametrize(("jobs", "cores"), [(1, 8), (2, 4), (3, 2), (8, 1), (50, 1)])
def test_jobs_divide_the_cores(jobs, cores):
    assert Pool(CORES).share(jobs, ranks=1) == cores


def test_a_container_quota_limits_the_jobs_without_crowding_them_on_the_first_cores():
    pool = Pool(Machine(tuple(range(8)), usable=2))
    assert [str(pool.acquire(1)) for _ in range(3)] == ["cpu 0-3", "cpu 4-7", "None"]


def test_devices_are_chosen_among_those_visible():
    assert select_devices(GPUS, [1]).gpus == ("5",)
    assert select_devices(GPUS, 1).gpus == ("3",)
    assert select_devices(GPUS, 9).gpus == ("3", "5")
    assert select_devices(Machine((2, 4, 6), 3), [0, 2]) == Machine((2, 6), 2)
    with pytest.raises(UsageError, match="from 0 to 1"):
        select_devices(GPUS, [3])


@pytest.mark.parametrize(
    ("listed", "gpus"),
    [("", ()), ("-1", ()), ("2, 0", ("2", "0")), ("1,-1,2", ("1",)), ("GPU-8932f937,", ("GPU-8932f937",))],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(monkeypatch, listed, gpus):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert visible_gpus() == gpus


def test_gpus_are_otherwise_listed_by_nvidia_smi(monkeypatch, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 0\necho 1\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("importlib.metadata.version", lambda _: "2.13.0")
    assert visible_gpus() == ("0", "1")
    monkeypatch.setattr("importlib.metadata.version", lambda _: "2.13.0+cpu")
    assert visible_gpus() == ()


def test_affinity_bounds_the_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5}, raising=False)
    machine = Machine.detect()
    assert (machine.cores, machine.usable) == ((5,), 1)


@pytest.mark.parametrize(("text", "cores"), [("max 100000", None), ("250000 100000", 3)])
def test_cpu_quota(tmp_path, text, cores):
    (tmp_path / "cpu.max").write_text(text)
    assert cpu_quota(tmp_path) == cores
