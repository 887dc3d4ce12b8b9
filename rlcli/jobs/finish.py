"""Taking one job to its end, from wherever its run folder stands."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from rlcli.config.job import Job
from rlcli.console import voice
from rlcli.store.folder import CONFIG, RunFolder
from rlcli.store.sweep import JOB_LOCK


def finish(
    job: Job,
    path: Path,
    label: str | None = None,
    changes: Mapping[str, Any] = {},
    callbacks: Sequence[Callable[[Any], None]] = (),
) -> dict[str, Any]:
    """In a worker, start or continue the run at `path`. It is silent if it has no `label`.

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


def record_failure(path: Path, error: BaseException) -> str:
    """Write `error` into the run folder, and return its last line."""
    with suppress(OSError):  # a full disk may be the very cause
        path.mkdir(parents=True, exist_ok=True)
        RunFolder(path).write_failure(str(error))
    return str(error).rpartition("\n")[2]
