"""Signals, turned into a request that the loop honours between steps, where it can save."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from rlcli.errors import Interrupted
from rlcli.processes import ECHO_SECONDS, STOP_SIGNALS, handling


class SafeToStop(BaseException):
    """Unwinds to the trainer, which saves."""


class StopRequest:
    def __init__(self) -> None:
        self.signum = 0
        self._since = 0.0

    def _handle(self, signum: int, frame: FrameType | None) -> None:
        if not self.signum:
            self.signum, self._since = signum, time.monotonic()
        elif signum == signal.SIGINT and time.monotonic() - self._since > ECHO_SECONDS:
            raise Interrupted(signum)  # a second Ctrl-C gets out of an env that hangs

    def honour(self) -> None:
        """Call this only where training's state is whole."""
        if self.signum:
            raise SafeToStop

    @contextmanager
    def listening(self) -> Iterator[None]:
        """A signal that comes too late to be honoured in the block is raised after it."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        wanted = set(STOP_SIGNALS) - ({signal.SIGHUP} if is_under_nohup else set())
        with handling(wanted if in_main_thread else (), self._handle):
            yield
        if self.signum:
            raise Interrupted(self.signum)
