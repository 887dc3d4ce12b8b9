"""Inside a worker of the pool: serving its calls, and taking a job to its end."""

import gc
import importlib
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from filelock import FileLock

from rlcli.config.job import Job
from rlcli.console import voice
from rlcli.errors import Interrupted
from rlcli.processes.bootstrap import portable
from rlcli.processes.signals import STOP_SIGNALS, ignore
from rlcli.store.folder import CONFIG, RunFolder
from rlcli.store.sweep import JOB_LOCK

SECONDS_TO_SAVE = 60  # for a job whose parent has died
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


def interrupt(signum: int, frame: object = None) -> None:
    """Stop the current call. Repeats are ignored, so that they cannot cut its cleanup short."""
    for number in STOP_SIGNALS:
        signal.signal(number, ignore)
    raise Interrupted(signum)


def finish(
    job: Job,
    path: Path,
    label: str | None = None,
    changes: Mapping[str, Any] = {},
    callbacks: Sequence[Callable[[Any], None]] = (),
) -> dict[str, Any]:
    """Start or continue the run at `path`. It is silent if it has no `label`.

    Unless there are `changes`, a run that has finished is not opened.
    """
    from rlcli.run.resume import resume
    from rlcli.run.train import train

    if not changes and (result := RunFolder(path).read_result()):
        return result
    # A job that was handed out again waits here while its last process saves.
    with FileLock(path.absolute() / JOB_LOCK), voice(label=label or "", quiet=label is None):
        if (path / CONFIG).exists():
            return resume(path, changes, callbacks=callbacks).result
        placed = replace(job, config=job.config | {"out": str(path), "name": None})
        return train(placed, callbacks=callbacks).result
