"""A process to train in, so that a job which crashes or is killed takes nothing else with it.

It serves one job after another, which spares each of them the import of torch.
"""

import gc
import importlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any, TypeVar

from rlcli.errors import Interrupted, RunError, UsageError

T = TypeVar("T")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
POLL_SECONDS = 0.1
_ECHO_SECONDS = 1.5  # within this, a second Ctrl-C may be the first one again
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
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | dict(environment),
                process_group=0,  # a terminal's signals are for the command, which passes them on
            )
        self._pipe, self._environment = Connection(ours.detach()), environment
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


def _serve(pipe: Connection) -> None:
    def ask(*question: Any) -> Any:
        with suppress(EOFError, ConnectionError):  # then the lifeline is about to stop the job
            pipe.send(("question", question))
            return pipe.recv()
        return None

    sys.path[:], sys.argv[:] = pipe.recv()
    importlib.import_module("rlcli.commands.resume")
    while True:
        function, arguments, asks = pipe.recv()
        try:
            with _interruptible():
                reply = "result", (partial(function, ask=ask) if asks else function)(*arguments)
        except BaseException as error:
            reply = "error", _plain(error)
        with suppress(OSError):
            sys.stdout.flush()
        pipe.send(reply)


def _plain(error: BaseException) -> BaseException:
    """The error in a form that the other side can unpickle without importing anything."""
    if isinstance(error, KeyboardInterrupt):
        return Interrupted(getattr(error, "signum", signal.SIGINT))
    if isinstance(error, UsageError):
        return UsageError(str(error))
    return RunError(str(error) if isinstance(error, RunError) else traceback.format_exc().strip())


def _hold_lifeline(descriptor: int) -> None:
    """Stop the job, which saves it, as soon as whoever started this process is gone."""
    os.read(descriptor, 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _interrupt(signum: int, frame: FrameType | None) -> None:
    for number in signal.SIGTERM, signal.SIGHUP:  # a repeat must not cut the cleaning up short
        signal.signal(number, signal.SIG_IGN)
    raise Interrupted(signum)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Outside this block there is nothing to save, and a signal just ends the process."""
    previous = {number: signal.signal(number, _interrupt) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def main(descriptor: str) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # Slurm's warning is for submitit to act on
    gc.set_threshold(100_000)  # importing torch makes a million objects, and hardly any garbage
    os.set_inheritable(int(descriptor), False)
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_hold_lifeline, args=[lifeline], daemon=True).start()
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(descriptor)))


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)  # tearing down torch takes a second
