"""Within the keeper of forks.py: forking on request, and reporting how each fork ended."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import recv_handle

from rlcli import processes
from rlcli.processes.forks import GONE, SECONDS_TO_GIVE_UP


def keep(requests: Connection) -> Connection:
    """Return in each fork, with its pipe. In the keeper, raise once the owner has gone."""
    processes.on_stop(signal.SIG_IGN)  # a scheduler signals every process of a job
    bell, ringer = socket.socketpair()  # rung as a fork ends
    ringer.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(ringer.fileno(), warn_on_full_buffer=False)
    lifelines: dict[int, Connection] = {}
    while True:
        if bell in wait([bell, requests]):
            bell.recv(4096)
            _report_ends(lifelines)
            continue
        pipe, lifeline = _receive_end(requests), _receive_end(requests)
        if not (pid := os.fork()):
            _leave_keeper([requests, bell, ringer, *lifelines.values()])
            threading.Thread(target=_hold, args=[lifeline], daemon=True).start()
            sys.path[:], sys.argv[:], environment = pipe.recv()
            os.environ.update(environment)
            return pipe
        pipe.close()
        lifelines[pid] = lifeline


def _receive_end(requests: Connection) -> Connection:
    descriptor = recv_handle(requests)
    os.set_inheritable(descriptor, False)
    return Connection(descriptor)


def _report_ends(lifelines: dict[int, Connection]) -> None:
    for pid in [*lifelines]:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            with lifelines.pop(pid) as lifeline, suppress(*GONE):
                lifeline.send(os.waitstatus_to_exitcode(status))


def _leave_keeper(its_own: Iterable[Connection | socket.socket]) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for end in its_own:
        end.close()
    os.setpgrp()  # so that an env which signals its whole group spares the other jobs
    processes.on_stop(signal.SIG_DFL)


def _hold(lifeline: Connection) -> None:
    main_thread = threading.main_thread().ident or 0
    with suppress(*GONE):
        while True:
            if (signum := lifeline.recv()) == signal.SIGINT:
                signal.alarm(SECONDS_TO_GIVE_UP)  # which ends even a hang in native code
            signal.pthread_kill(main_thread, signum)
    signal.pthread_kill(main_thread, signal.SIGTERM)
