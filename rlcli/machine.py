"""What this machine offers: cores and memory."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from rlcli.errors import UsageError


def cores() -> int:
    """The cores that this process may use. Launchers hand out shares by OMP_NUM_THREADS."""
    affinity = getattr(os, "sched_getaffinity", None)
    usable = len(affinity(0)) if affinity else os.cpu_count() or 1
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(usable, int(share))) if share.isdigit() else usable


@cache
def memory() -> int:
    """The machine's memory in bytes, or the limit of the container that this process is in."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for limit in "memory.max", "memory/memory.limit_in_bytes":
        with suppress(OSError, ValueError):
            sizes.append(int(Path("/sys/fs/cgroup", limit).read_text()))
    return min(sizes)


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse to allocate `size` bytes for `what` if they can never fit."""
    if size > (total := memory()):
        raise UsageError(
            f"{what} would take {size / 1e9:,.1f} GB of memory, "
            f"and this machine has {total / 1e9:,.1f} GB. {remedy}"
        )
