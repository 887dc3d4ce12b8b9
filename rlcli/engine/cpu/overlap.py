"""Runs compiled updates on another thread while a slow env steps.

The result is always that of updating first and stepping afterwards, so the clock may choose.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rlcli import machine

_SLOW_SECONDS = 0.0005  # a quicker step does not repay waking a thread
_SMOOTHING = 0.1
# An update has some Python around its native calls. By default, it would wait 5 ms for its turn.
_SWITCH_SECONDS = 2e-5


class _TorchWaits(TorchFunctionMode):
    """Holds up this thread's use of torch, whose random generator it shares with the updates."""

    def __init__(self, updates: Future[None]) -> None:
        super().__init__()
        self._updates, self.was_used = updates, False

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.was_used = True
        self._updates.result()
        return function(*args, **(kwargs or {}))


class Overlap:
    def __init__(self, is_safe: Callable[[], bool]) -> None:
        """`is_safe` tells whether the updates and the env share nothing but torch's generator."""
        self._is_safe, self._can_gain = is_safe, machine.cores() > 1
        self._step_seconds = 0.0
        self._thread: ThreadPoolExecutor | None = None

    def run[T](self, update: Callable[[], None], step: Callable[[], T]) -> T:
        if not (self._step_seconds > _SLOW_SECONDS and self._can_gain and self._is_safe()):
            update()
            return self._timed(step)
        if self._thread is None:
            self._thread = ThreadPoolExecutor(1, "updates", _adopt, (torch.get_num_threads(),))
        interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        updates = self._thread.submit(update)
        try:
            with (guard := _TorchWaits(updates)):
                result = self._timed(step)
        finally:
            sys.setswitchinterval(interval)
            updates.result()
        self._can_gain = not guard.was_used
        return result

    def _timed[T](self, step: Callable[[], T]) -> T:
        start = time.perf_counter()
        result = step()
        self._step_seconds += _SMOOTHING * (time.perf_counter() - start - self._step_seconds)
        return result

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()


def _adopt(threads: int) -> None:
    """Compute as the training thread does. These settings are each thread's own."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
