"""Keeps GNU OpenMP's threads from spinning on cores that other programs want.

A thread spins while it waits for the others. That is quickest on free cores, but if one of them
has lost its core, each operator takes a whole time slice. OpenMP sleeps instead while it has more
threads than cores, so parking spare threads switches it over, and no result changes.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

_SAMPLE_SECONDS = 0.1
_SLEEPING_SECONDS = 2.0  # until spinning is tried again
_CROWDED = 0.4  # threads waiting for a core, on average; one that shares its core counts 0.5


def _runtime() -> ctypes.CDLL | None:
    """GNU OpenMP, if that is what torch has loaded."""
    linked = ctypes.CDLL(None) if sys.platform == "linux" else None
    return linked if hasattr(linked, "omp_pause_resource_all") else None


def restart_threads() -> None:
    """End the caller's threads. The next ones inherit its floating-point mode as they start."""
    if runtime := _runtime():
        runtime.omp_pause_resource_all(1)


@contextmanager
def sleeping_when_crowded(threads: int) -> Iterator[None]:
    """Within the block, watch the caller's `threads` from the background."""
    runtime, done = _runtime(), threading.Event()
    with ThreadPoolExecutor(1) as background:
        if runtime and threads > 1:
            background.submit(_watch, runtime, done)
        try:
            yield
        finally:
            done.set()


def _watch(runtime: ctypes.CDLL, done: threading.Event) -> None:
    while True:
        before = _seconds_waited()
        if done.wait(_SAMPLE_SECONDS):
            return
        if _seconds_waited() - before > _CROWDED * _SAMPLE_SECONDS:
            runtime.GOMP_parallel(runtime.omp_get_thread_num, None, (os.cpu_count() or 1) + 1, 0)
            done.wait(_SLEEPING_SECONDS)
            restart_threads()


def _seconds_waited() -> float:
    """How long this process's threads have been ready to run but without a core."""
    nanoseconds = 0
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it has just ended
            nanoseconds += int((thread / "schedstat").read_bytes().split()[1])
    return nanoseconds / 1e9
