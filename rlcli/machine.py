"""The cores and memory that this process may use, within a container's or a scheduler's limits."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from rlcli.errors import UsageError

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores() -> int:
    """Launchers allot cores by OMP_NUM_THREADS, so that counts too."""
    affinity = getattr(os, "sched_getaffinity", None)
    counts = [len(affinity(0)) if affinity else os.cpu_count() or 1, *cpu_quotas()]
    allotted = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(counts + ([int(allotted)] if allotted.isdigit() else [])))


@cache
def cpu_quotas() -> list[int]:
    """In cores, rounded up."""
    limits = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return [math.ceil(quota / period) for quota, period in limits]


@cache
def memory() -> int:
    """In bytes."""
    import psutil

    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(size for (size,) in limits)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files`, for our cgroup and each above it. Version 2 has controller ""."""
    for line in OWN_CGROUPS.read_text("utf-8").splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents) if controller in controllers.split(",") else ():
            with suppress(OSError, ValueError):  # hidden by a container, or "max"
                texts = [(CGROUPS / controller / group / file).read_bytes() for file in files]
                if min(numbers := [int(word) for word in b" ".join(texts).split()]) > 0:
                    yield numbers


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse to allocate `size` bytes for `what` if they can never fit."""
    if size > (total := memory()):
        raise UsageError(
            f"{what} would take {size / 1e9:,.1f} GB of memory, "
            f"and this machine has {total / 1e9:,.1f} GB. {remedy}"
        )
