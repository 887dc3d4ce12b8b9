"""What rlcli's processes have in common: the signals that stop them, and how they start."""

import gc
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, Pipe
from types import FrameType
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
ECHO_SECONDS = 1.0  # shells and schedulers may deliver one signal twice

Handler = Callable[[int, FrameType | None], Any] | signal.Handlers


def on_stop(handler: Handler) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, handler)


@contextmanager
def handling(signals: Iterable[int], handler: Handler) -> Iterator[None]:
    previous = {number: signal.signal(number, handler) for number in signals}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


def start_child(
    module: str, pipes: int = 1, **options: Any
) -> tuple[subprocess.Popen[bytes], list[Connection]]:
    """Run `module` in a process group of its own, so that a terminal's signals pass it by.

    It is a fresh interpreter rather than a `multiprocessing` child: that would import the user's
    main script again, and cannot be started from the daemon processes that launchers run jobs in.
    """
    pairs = [Pipe() for _ in range(pipes)]
    with ExitStack() as stack:
        theirs = [stack.enter_context(end).fileno() for _, end in pairs]
        command = [sys.executable, "-P", "-m", module, *map(str, theirs)]
        process = subprocess.Popen(command, pass_fds=theirs, process_group=0, **options)
    return process, [ours for ours, _ in pairs]


def pipes_to_parent() -> list[Connection]:
    """The other ends of what `start_child` returned."""
    descriptors = [*map(int, sys.argv[1:])]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return [*map(Connection, descriptors)]


def collect_garbage_seldom() -> None:
    """Importing torch makes a million objects, and hardly any garbage."""
    gc.set_threshold(100_000)
