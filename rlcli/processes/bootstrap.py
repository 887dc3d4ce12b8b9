"""The main module of every `Child`: it calls the function, and ends when the parent does."""

import atexit
import gc
import os
import pickle
import signal
import sys
import time
import traceback
from contextlib import suppress
from threading import Thread
from typing import Any

from rlcli.errors import Interrupted, RunError, UsageError
from rlcli.processes import system
from rlcli.processes.signals import STOP_SIGNALS, handling


def portable(error: BaseException) -> BaseException:
    """`error` in a form that the parent can unpickle without importing the user's code."""
    if isinstance(error, KeyboardInterrupt):
        return Interrupted(getattr(error, "signum", signal.SIGINT))
    if isinstance(error, UsageError):
        return UsageError(str(error))
    if isinstance(error, RunError):
        return RunError(str(error))
    return RunError("".join(traceback.format_exception(error)).strip())


def _follow_parent(control: Any, parent: int | None, grace: float) -> None:
    """Turn each message into SIGTERM. Once the parent has gone, end this process in time."""
    with suppress(EOFError, OSError):
        while system.parent_id() == parent:  # a fork of a dead parent may hold the pipe open
            if control.poll(1):
                control.recv()
                system.raise_sigterm()
    system.raise_sigterm()
    time.sleep(grace)
    system.kill_descendants(os.getpid())
    os._exit(1)


def main() -> None:
    # Registered first, so it runs after multiprocessing and the user's code have cleaned up.
    atexit.register(system.kill_descendants, os.getpid())
    pipe, control = map(system.inherited_pipe, sys.argv[1:])
    system.leave_signals_to_parent([pipe, control])
    parent = system.parent_id()
    with suppress(EOFError, OSError, KeyboardInterrupt):  # the parent has closed the pipe
        sys.path[:], sys.argv[:], grace, call = pipe.recv()
        try:
            function, arguments, handler = pickle.loads(call)
            with handling(STOP_SIGNALS, handler):
                Thread(target=_follow_parent, args=[control, parent, grace], daemon=True).start()
                pipe.send(function(pipe, *arguments))
        except BaseException as error:
            pipe.send(portable(error))
    gc.freeze()  # spares the collector a last walk over torch's objects


if __name__ == "__main__":
    main()
