"""A process to train in, so that a job which crashes or is killed takes nothing else with it.

It serves one job after another, so that only the first pays for warming it up.
"""

import signal
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rlcli.errors import Interrupted, RunError
from rlcli.processes import ECHO_SECONDS, STOP_SIGNALS
from rlcli.processes.forks import GONE, SECONDS_TO_GIVE_UP, Fork, keeper

T = TypeVar("T")

POLL_SECONDS = 0.1
_ECHO_SECONDS = ECHO_SECONDS + 0.5  # or the job, which heard of the first later, would not heed it


class Worker:
    def __init__(self, stop_signal: Callable[[], int] = lambda: 0) -> None:
        """`stop_signal` is polled during a call, and gives the signal to pass on to it, or 0."""
        self.stop_signal = stop_signal
        self._process: Fork | None = None
        self._environment: Mapping[str, str] = {}

    def keep_to(self, environment: Mapping[str, str]) -> None:
        """Make the calls that follow in a process with these variables."""
        if environment != self._environment:
            self.close()
            self._environment = environment

    def call(
        self, function: Callable[..., T], *arguments: Any, answer: Callable[..., Any] | None = None
    ) -> T:
        """Call `function` in the process. Given `answer`, it gets an `ask` that calls that here.

        Raises UsageError or Interrupted as it does, and RunError for any other error or a crash.
        """
        try:
            if self._process is None or self._process.has_ended():
                self.close()
                self._process = keeper.fork(self._environment)
            process = self._process
            process.pipe.send((function, arguments, answer is not None))
            while True:
                kind, content = self._receive(process)
                if kind == "result":
                    return content  # type: ignore[no-any-return]
                if kind == "error":
                    raise content
                assert answer is not None
                process.pipe.send(answer(*content))
        except GONE:
            raise _death(self.close()) from None
        except BaseException:
            self.close()  # after an error, a GPU or a simulator may be in any state
            raise

    def close(self) -> int:
        """Wait while a running job saves, and return the process's exit status."""
        process, self._process = self._process, None
        return process.end() if process else 0

    def _receive(self, process: Fork) -> Any:
        sent = 0
        while not process.pipe.poll(POLL_SECONDS):
            if process.has_ended() and not process.pipe.poll():
                raise EOFError  # a child of the dead process holds the pipe open
            if (signum := self.stop_signal()) not in (0, sent):
                process.send_signal(sent := signum)
        return process.pipe.recv()


class Crew(defaultdict[int, Worker]):
    """A worker for each slot that is asked for. Closing it ends the keeper too."""

    def __init__(self, stop_signal: Callable[[], int] = lambda: 0) -> None:
        super().__init__(lambda: Worker(stop_signal))

    def close(self) -> None:
        while self:
            self.popitem()[1].close()
        keeper.close()


def _death(status: int) -> BaseException:
    if -status in STOP_SIGNALS:
        return Interrupted(-status)
    if status >= 0:
        return RunError(f"The job's process ended with status {status}.")
    cause = ", as when memory runs out" if -status == signal.SIGKILL else ""
    return RunError(f"The job's process died of {signal.Signals(-status).name}{cause}.")


def wind_down(order: Callable[[int], None], is_idle: Callable[[], bool]) -> None:
    """Have the running jobs save, and wait for them. A second Ctrl-C gets out of one that hangs."""
    began, deadline = time.monotonic(), float("inf")
    order(signal.SIGTERM)
    while time.monotonic() < deadline:
        try:
            if is_idle():
                return
            time.sleep(POLL_SECONDS)
        except KeyboardInterrupt as stop:
            if not isinstance(stop, Interrupted) and time.monotonic() - began > _ECHO_SECONDS:
                order(signal.SIGINT)
                deadline = min(deadline, time.monotonic() + SECONDS_TO_GIVE_UP)
