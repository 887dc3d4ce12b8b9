"""Processes that share one import of torch, as their owner sees them. keeper.py forks them.

Each has two connections to its owner. The pipe carries calls. The lifeline carries signals to the
process, and the exit status back from the keeper; if it breaks, the process is sent SIGTERM.
"""

import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import send_handle

from rlcli import processes

GONE = EOFError, ConnectionError  # what a connection raises once its other end is closed
SECONDS_TO_GIVE_UP = 5  # on a process that has been sent SIGINT
_OPEN_FILES = 10_000  # where the usual limit would stop at a few hundred processes


@dataclass(frozen=True)
class Fork:
    pipe: Connection
    _lifeline: Connection
    _keeper: subprocess.Popen[bytes]

    def has_ended(self) -> bool:
        return self._lifeline.poll()

    def send_signal(self, signum: int) -> None:
        with suppress(*GONE):
            self._lifeline.send(signum)

    def end(self) -> int:
        """Stop the process, wait for it, and return its exit status."""
        self.pipe.close()
        self.send_signal(signal.SIGTERM)
        self._keeper.terminate()  # heeded only during its import, when no process is forked yet
        try:
            with self._lifeline:
                status: int = self._lifeline.recv()
        except GONE:  # the keeper has died
            return self._keeper.wait()
        return status


class Keeper:
    """Runs `module`, which is to call `keeper.keep`, and asks it for forks."""

    def __init__(self, module: str) -> None:
        self._module, self._lock = module, threading.RLock()
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def start(self) -> None:
        """`fork` does this itself. Done earlier, torch is imported in the meantime."""
        with self._lock:
            if self._running and self._running[0].poll() is None:
                return
            self.close()
            allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(max(allowed, _OPEN_FILES), most), most))
            self._running = processes.start_child(self._module, stdin=subprocess.DEVNULL)

    def fork(self, environment: Mapping[str, str]) -> Fork:
        """A new process, with these variables added to its environment."""
        (pipe, its_pipe), (lifeline, its_lifeline) = Pipe(), Pipe()
        with self._lock, its_pipe, its_lifeline:
            self.start()
            assert self._running is not None
            process, requests = self._running
            with suppress(*GONE):  # a keeper that cannot start shows at the first call
                for end in its_pipe, its_lifeline:
                    send_handle(requests, end.fileno(), process.pid)
        with suppress(*GONE):
            pipe.send((sys.path, sys.argv, dict(environment)))
        return Fork(pipe, lifeline, process)

    def close(self) -> None:
        """End the forks first, or their exit status is lost."""
        with self._lock:
            running, self._running = self._running, None
        if running:
            process, requests = running
            requests.close()
            process.terminate()
            process.wait()


keeper = Keeper("rlcli.processes.worker_process")  # one serves all the workers of this process
