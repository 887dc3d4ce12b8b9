"""Processes that share one import of torch: a keeper imports it, forks them and sees them end.

Each has two connections to its owner. The pipe carries calls. The lifeline carries signals to the
process, and the exit status back from the keeper; if it breaks, the process is sent SIGTERM.
"""

import gc
import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from rlcli import processes

GONE = EOFError, ConnectionError  # what a connection raises once its other end is closed
SECONDS_TO_GIVE_UP = 5  # on a process that has been sent SIGINT


@dataclass(frozen=True)
class Fork:
    """The owner's side."""

    pipe: Connection
    _lifeline: Connection
    _keeper: subprocess.Popen[bytes]
    _all_lifelines: list[Connection]

    def has_ended(self) -> bool:
        return self._lifeline.poll()

    def send_signal(self, signum: int) -> None:
        with suppress(*GONE):
            self._lifeline.send(signum)

    def end(self) -> int:
        """Stop the process, wait for it, and return its exit status."""
        self.pipe.close()
        self.send_signal(signal.SIGTERM)
        self._keeper.terminate()  # cuts its import short; once it has forked, it pays no heed
        try:
            with self._lifeline:
                status: int = self._lifeline.recv()
        except GONE:  # the keeper has died
            return self._keeper.wait()
        if all(lifeline.closed for lifeline in self._all_lifelines):
            self._keeper.wait()
        return status


def start_forks(module: str, count: int, environment: Mapping[str, str]) -> list[Fork]:
    """Run `module`, which is to call `keep`, with these variables added to the environment."""
    open_files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(open_files + 4 * count, most), most))
    keeper, ends = processes.start_child(
        module, 2 * count, stdin=subprocess.DEVNULL, env=os.environ | dict(environment)
    )
    pipes, lifelines = ends[:count], ends[count:]
    with suppress(*GONE):  # a keeper that cannot start shows at the first call
        pipes[0].send((sys.path, sys.argv))
    return [Fork(*own, keeper, lifelines) for own in zip(pipes, lifelines, strict=True)]


def keep(prepare: Callable[[], object], serve: Callable[[Connection], None]) -> None:
    """Be the keeper: `prepare` once, and then have each fork `serve` its pipe.

    This returns in each fork once it has served, and in the keeper once they have all ended.
    """
    ends = processes.pipes_to_parent()
    pipes, lifelines = ends[: len(ends) // 2], ends[len(ends) // 2 :]
    sys.path[:], sys.argv[:] = pipes[0].recv()
    gc.disable()  # imports leave hardly any garbage
    prepare()
    gc.freeze()  # or each fork's collector would copy every page that holds an object
    gc.enable()
    processes.on_stop(signal.SIG_IGN)  # a scheduler signals every process of a job
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, it leaves no status to wait for
    children = {}
    for pipe, lifeline in zip(pipes, lifelines, strict=True):
        if not (pid := os.fork()):
            _leave_keeper(lifeline, set(ends) - {pipe, lifeline})
            serve(pipe)
            return
        pipe.close()
        children[pid] = lifeline
    while children:
        pid, status = os.wait()
        with suppress(*GONE):
            children.pop(pid).send(os.waitstatus_to_exitcode(status))


def _leave_keeper(lifeline: Connection, others: set[Connection]) -> None:
    for end in others:
        end.close()
    os.setpgrp()  # so that an env which signals its whole group spares the other jobs
    processes.on_stop(signal.SIG_DFL)
    threading.Thread(target=_hold, args=[lifeline], daemon=True).start()


def _hold(lifeline: Connection) -> None:
    main_thread = threading.main_thread().ident or 0
    with suppress(*GONE):
        while True:
            if (signum := lifeline.recv()) == signal.SIGINT:
                signal.alarm(SECONDS_TO_GIVE_UP)  # which ends even a hang in native code
            signal.pthread_kill(main_thread, signum)
    signal.pthread_kill(main_thread, signal.SIGTERM)
