"""The process behind a `Worker`. It makes the calls that come down its pipe, one by one."""

import gc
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

from threadpoolctl import LibController, ThreadpoolController

from rlcli import machine, processes
from rlcli.errors import Interrupted, RunError, UsageError
from rlcli.processes.forks import GONE
from rlcli.processes.keeper import keep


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


def _import_for_forks() -> list[LibController]:
    """Import with one thread, since threads do not survive a fork. Return the libraries' pools."""
    gc.disable()  # imports leave hardly any garbage
    given = os.environ.get("OMP_NUM_THREADS")
    os.environ["OMP_NUM_THREADS"] = "1"
    importlib.import_module("rlcli.run.resume")
    if given is None:
        del os.environ["OMP_NUM_THREADS"]
    else:
        os.environ["OMP_NUM_THREADS"] = given
    gc.freeze()  # or each fork's collector would copy every page that holds an object
    gc.enable()
    return list(ThreadpoolController().lib_controllers)


def _take_share(pools: list[LibController]) -> None:
    for pool in pools:
        if f"{pool.internal_api.upper()}_NUM_THREADS" not in os.environ:  # as OPENBLAS_NUM_THREADS
            pool.set_num_threads(machine.cores())


def main() -> None:
    processes.on_stop(signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # Slurm's warning is for submitit to act on
    processes.collect_garbage_seldom()
    requests, pools = processes.pipe_to_parent(), _import_for_forks()
    with suppress(*GONE):
        pipe = keep(requests)
        _take_share(pools)
        _serve(pipe)


if __name__ == "__main__":
    main()
    os._exit(0)  # tearing down torch takes a second
