"""Inside a worker of the pool: making the calls that come down its pipe, one by one."""

import gc
import importlib
import os
import signal
import sys
from contextlib import chdir, suppress
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any

from rlcli.errors import Interrupted
from rlcli.processes.bootstrap import portable
from rlcli.processes.signals import STOP_SIGNALS, ignore

_LEAK_BYTES = 200_000_000  # past what the worker held after its first call


def serve(pipe: Connection) -> tuple[str, Any]:
    """Return the last reply: an error, or a result after which the worker holds too much."""

    def ask(*question: Any) -> Any:
        with suppress(EOFError, OSError):  # the parent has died, and the job is about to save
            pipe.send(("question", question))
            return pipe.recv()

    limit = 0
    try:
        gc.set_threshold(100_000)  # importing torch makes a million objects, and hardly any garbage
        paths, sys.path = sys.path, [path for path in sys.path if path != os.getcwd()]
        importlib.import_module("rlcli.run.resume")  # whose libraries try optional imports
        sys.path = paths
        gc.freeze()  # which makes a full collection after each call quick
        while True:
            function, asks = pipe.recv()
            with chdir(os.getcwd()):  # an env may leave it
                result = function(ask) if asks else function()
            held = _free_memory()
            if held > (limit := limit or held + _LEAK_BYTES):
                return "last", result
            pipe.send(("result", result))
    except BaseException as error:
        return "last", portable(error)


def _free_memory() -> int:
    """Free what the last call left behind, and return the bytes still held, on the GPU too."""
    import psutil
    import torch

    with suppress(OSError):
        sys.stdout.flush()
    gc.collect()
    torch.cuda.empty_cache()
    return psutil.Process().memory_info().rss + torch.cuda.memory_reserved()


def interrupt(signum: int, frame: FrameType | None) -> None:
    """Stop the current call. Repeats are ignored, so that they cannot cut its cleanup short."""
    for number in STOP_SIGNALS:
        signal.signal(number, ignore)
    raise Interrupted(signum)
