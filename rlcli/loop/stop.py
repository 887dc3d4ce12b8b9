"""How training stops early: on a signal, checked between steps where it can save, or on a NaN."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from rlcli.errors import Interrupted, RunError
from rlcli.processes.signals import ECHO_SECONDS, STOP_SIGNALS, handling


class SafeToStop(BaseException):
    """Unwinds to the training loop, which saves."""


class StopRequest:
    def __init__(self) -> None:
        self.signum = 0
        self._since = 0.0

    def _handle(self, signum: int, frame: FrameType | None) -> None:
        if not self.signum:
            self.signum, self._since = signum, time.monotonic()
        elif signum == signal.SIGINT and time.monotonic() - self._since > ECHO_SECONDS:
            raise Interrupted(signum)  # a second Ctrl-C gets out of an env that hangs

    def check(self) -> None:
        """Raise if a stop was requested. Call this only where training's state is whole."""
        if self.signum:
            raise SafeToStop

    @contextmanager
    def listening(self) -> Iterator[None]:
        """A signal that comes too late to be acted on in the block is raised after it."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        # nohup ignores SIGHUP, and that choice stands.
        wanted = [
            s for s in STOP_SIGNALS if (s.name, signal.getsignal(s)) != ("SIGHUP", signal.SIG_IGN)
        ]
        with handling(wanted if in_main_thread else (), self._handle):
            yield
        if self.signum:
            raise Interrupted(self.signum)


def diverged(step: int, what: str) -> RunError:
    return RunError(
        f"Training diverged at step {step}: {what} is not finite. "
        "Try a lower algo.lr, algo.max_grad_norm, or env.normalize_obs and env.normalize_reward."
    )
