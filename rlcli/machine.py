"""What this machine offers: cores and memory."""

import os

from rlcli.errors import UsageError


def cores() -> int:
    """The cores that this process may use. Launchers hand out shares by OMP_NUM_THREADS."""
    affinity = getattr(os, "sched_getaffinity", None)
    usable = len(affinity(0)) if affinity else os.cpu_count() or 1
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(usable, int(share))) if share.isdigit() else usable


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse to allocate `size` bytes for `what` if they can never fit."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if size > total:
        raise UsageError(
            f"{what} would take {size / 1e9:,.1f} GB of memory, "
            f"and this machine has {total / 1e9:,.1f} GB. {remedy}"
        )
