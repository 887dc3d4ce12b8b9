"""What rlcli's processes have in common: the signals that stop them, and how they start."""

import gc
import os
import signal
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe
from typing import Any

from rlcli.processes.signals import ECHO_SECONDS, STOP_SIGNALS, Handler, handling

__all__ = ["ECHO_SECONDS", "STOP_SIGNALS", "handling"]


def on_stop(handler: Handler) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, handler)


def start_child(module: str, **options: Any) -> tuple[subprocess.Popen[bytes], Connection]:
    """Run `module` in a process group of its own, so that a terminal's signals pass it by.

    It is a fresh interpreter rather than a `multiprocessing` child: that would import the user's
    main script again, and cannot be started from the daemon processes that launchers run jobs in.
    """
    ours, theirs = Pipe()
    with theirs:
        command = [sys.executable, "-P", "-m", module, str(theirs.fileno())]
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()], process_group=0, **options)
    return process, ours


def pipe_to_parent() -> Connection:
    """The other end of what `start_child` returned."""
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    return Connection(descriptor)


def collect_garbage_seldom() -> None:
    """Importing torch makes a million objects, and hardly any garbage."""
    gc.set_threshold(100_000)
