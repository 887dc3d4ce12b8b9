"""A process to train in, so that a job which crashes or is killed takes nothing else with it.

It serves one job after another, which spares each of them the import of torch.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rlcli.errors import Interrupted, RunError
from rlcli.processes import ECHO_SECONDS, STOP_SIGNALS, start_child

T = TypeVar("T")

POLL_SECONDS = 0.1
_ECHO_SECONDS = ECHO_SECONDS + 0.5  # or the job, which heard of the first later, would not heed it
_SECONDS_TO_GIVE_UP = 5


class Worker:
    def __init__(self, stop_signal: Callable[[], int] = lambda: 0) -> None:
        """`stop_signal` is polled during a call, and gives the signal to pass on to it, or 0."""
        self.stop_signal = stop_signal
        self._process: subprocess.Popen[bytes] | None = None
        self._environment: Mapping[str, str] = {}

    def call(
        self,
        function: Callable[..., T],
        *arguments: Any,
        environment: Mapping[str, str] = {},
        answer: Callable[..., Any] | None = None,
    ) -> T:
        """Call `function` in the process. Given `answer`, it gets an `ask` that calls that here.

        Raises UsageError or Interrupted as it does, and RunError for any other error or a crash.
        """
        try:
            process = self.start(environment)
            self._pipe.send((function, arguments, answer is not None))
            while True:
                kind, content = self._receive(process)
                if kind == "result":
                    return content  # type: ignore[no-any-return]
                if kind == "error":
                    raise content
                assert answer is not None
                self._pipe.send(answer(*content))
        except (EOFError, ConnectionError):
            raise _death(self.close()) from None
        except BaseException:
            self.close()  # after an error, a GPU or a simulator may be in any state
            raise

    def close(self) -> int:
        """Wait while a running job saves, and return the process's exit status."""
        process, self._process = self._process, None
        if process is None:
            return 0
        self._pipe.close()
        process.communicate()  # closes the lifeline
        return process.returncode

    def start(self, environment: Mapping[str, str] = {}) -> subprocess.Popen[bytes]:
        """A call does this itself. Done earlier, torch is imported in the meantime."""
        if self._process and self._process.poll() is None and environment == self._environment:
            return self._process
        self.close()
        self._process, self._pipe = start_child(
            "rlcli.commands.worker_process",
            stdin=subprocess.PIPE,  # the lifeline
            env=os.environ | dict(environment),
        )
        self._environment = environment
        self._pipe.send((sys.path, sys.argv))
        return self._process

    def _receive(self, process: subprocess.Popen[bytes]) -> Any:
        sent = 0
        while not self._pipe.poll(POLL_SECONDS):
            if process.poll() is not None and not self._pipe.poll():
                raise EOFError  # a child of the dead process holds the pipe open
            if (signum := self.stop_signal()) not in (0, sent):
                process.send_signal(sent := signum)
        return self._pipe.recv()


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
                deadline = min(deadline, time.monotonic() + _SECONDS_TO_GIVE_UP)
