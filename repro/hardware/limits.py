"""The cores and the memory that this process may use. In a container that is less than the machine has."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

OWN_GROUPS = Path("/proc/self/cgroup")
GROUP_FOLDER = Path("/sys/fs/cgroup")


def allowed_cores() -> list[int]:
    """The numbers of the cores on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """How many threads can be kept busy without running into a CPU quota."""
    cores: float = len(allowed_cores())
    for group in _control_groups("cpu"):
        version_2 = _numbers(group / "cpu.max")
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match version_2 or version_1:
            case [quota, period]:
                cores = min(cores, quota / period)
    return max(1, math.floor(cores))


def usable_memory() -> int:
    """The bytes that can be taken without swapping or running into a memory limit."""
    limits = [int(psutil.virtual_memory().available)]
    for group in _control_groups("memory"):
        for file in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(group / file)
    return min(limits)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of each group above it, since any of them may set the limit."""
    if not OWN_GROUPS.exists():
        return
    for line in OWN_GROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2 has one tree for all
            root = GROUP_FOLDER
        elif controller in controllers.split(","):
            root = GROUP_FOLDER / controller
        else:
            continue
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            yield root / folder


def _numbers(file: Path) -> list[int]:
    """A missing file, "max" and -1 all mean that there is no limit."""
    try:
        return [int(word) for word in file.read_text().split() if word.isdecimal()]
    except OSError:
        return []
