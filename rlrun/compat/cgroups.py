"""The limits of Linux's control groups, by which containers and Slurm confine a process.

psutil reports only the whole machine, so the kernel's files are read. Where they are missing there is no limit.
"""

import math
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def memory_limit(root: Path = CGROUP, membership: Path = Path("/proc/self/cgroup")) -> int | None:
    """The least limit of this process's control group and those above it, as a container or a Slurm job has."""
    try:
        groups = [line.split(":", 2)[1:] for line in membership.read_text().splitlines()]
    except OSError:
        return None
    limits = []
    for controllers, group in groups:
        if controllers == "" or "memory" in controllers.split(","):
            base, name = (root / "memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
            place = Path(group.lstrip("/"))
            files = (base / folder / name for folder in (place, *place.parents))
            limits += [text for file in files if file.is_file() and (text := file.read_text().strip()).isdecimal()]
    return min(map(int, limits), default=None)


def cpu_quota(root: Path = CGROUP) -> int | None:
    """The cores' worth of time that the container allows (cgroup v2 or v1), or None without a limit."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((root / name).read_text() for name in names).split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return None
