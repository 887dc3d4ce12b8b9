"""The signals that stop a run."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_STOPS = "SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"  # the last is Windows' Ctrl-Break
STOP_SIGNALS = tuple(number for number in signal.Signals if number.name in _STOPS)
ECHO_SECONDS = 1.0  # shells and schedulers may deliver one signal twice

Handler = Callable[[int, FrameType | None], Any] | signal.Handlers


def ignore(signum: int, frame: FrameType | None) -> None:
    """A handler that does nothing. SIG_IGN would pass to the programs that this one starts."""


@contextmanager
def handling(signals: Iterable[int], handler: Handler) -> Iterator[None]:
    """Handle these signals with `handler` within the block."""
    previous = {number: signal.signal(number, handler) for number in signals}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)
