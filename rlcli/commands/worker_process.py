"""The process behind a `Worker`. It makes the calls that come down its pipe, one by one."""

import importlib
import os
import signal
import sys
import traceback
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any

from rlcli import processes
from rlcli.commands.forks import GONE, keep
from rlcli.errors import Interrupted, RunError, UsageError


def _serve(pipe: Connection) -> None:
    def ask(*question: Any) -> Any:
        with suppress(*GONE):  # then the lifeline is about to stop the job
            pipe.send(("question", question))
            return pipe.recv()
        return None

    while True:
        function, arguments, asks = pipe.recv()
        try:
            # Outside this block there is nothing to save, and a signal just ends the process.
            with processes.handling(processes.STOP_SIGNALS, _interrupt):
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


def _interrupt(signum: int, frame: FrameType | None) -> None:
    for number in signal.SIGTERM, signal.SIGHUP:  # a repeat must not cut the cleaning up short
        signal.signal(number, signal.SIG_IGN)
    raise Interrupted(signum)


def main() -> None:
    processes.on_stop(signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # Slurm's warning is for submitit to act on
    processes.collect_garbage_seldom()
    with suppress(*GONE):
        keep(partial(importlib.import_module, "rlcli.commands.resume"), _serve)


if __name__ == "__main__":
    main()
    os._exit(0)  # tearing down torch takes a second
