"""Checking and finishing the runs of a sweep or a study. Only the worker imports torch."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from rlcli.config.job import Job
from rlcli.console import voice
from rlcli.errors import RunError, UsageError
from rlcli.processes.shares import Needs
from rlcli.processes.worker import Worker
from rlcli.settings.checking import parse
from rlcli.settings.schema import Config
from rlcli.store.folder import CONFIG, RunFolder
from rlcli.store.sweep import JOB_LOCK

if TYPE_CHECKING:
    from rlcli.loop.trainer import Callback


def check_all(
    worker: Worker,
    jobs: Iterable[tuple[str, Job]],
    here: bool = True,
    changes: Mapping[str, Any] = {},
) -> Needs:
    """Refuse the first of these labelled jobs whose config is wrong. Return the most any needs.

    Unless they are to run `here`, the GPUs that they name need not be on this machine.
    `changes` are held to what a run may change when it resumes, whether it has begun or not.
    """
    needs, seen = Needs(), set()
    placing = {"out": None} if here else {"out": None, "device": "cpu"}
    for label, job in jobs:
        if (key := json.dumps(job.config | {"seed": 0}, default=repr)) not in seen:
            seen.add(key)
            try:
                # An env that raises or crashes is its own job's failure, and stops no other.
                with suppress(RunError):
                    needs |= worker.call(_check, job, changes, placing)
            except UsageError as error:
                raise UsageError(f"{label}: {error}" if label else str(error)) from None
    return needs


def _check(job: Job, changes: Mapping[str, Any], placing: dict[str, Any]) -> Needs:
    import torch

    from rlcli.run.resume import changed
    from rlcli.run.train import check

    with voice(quiet=True):
        if changes:
            before = check(replace(job, config=job.config | placing | {"device": "cpu"})).config
            job = Job(
                changed(asdict(before) | {"device": job.config["device"]}, changes), [*changes]
            )
            if (steps := parse(Config, job.config).steps) < before.steps:
                raise UsageError(f"steps={steps} is less than the job's {before.steps:,}.")
        plan = check(replace(job, config=job.config | placing))
    threads = 1 if plan.config.threads == "auto" else plan.config.threads
    takes_any_card = plan.device.type == "cuda" and plan.config.device in ("auto", "cuda")
    return Needs(threads, torch.cuda.device_count() if takes_any_card else 0)


def finish(
    job: Job,
    path: Path,
    label: str | None,
    changes: Mapping[str, Any] = {},
    callbacks: Sequence["Callback"] = (),
) -> dict[str, Any]:
    """Start or continue the run at `path`, in a worker. It is silent if it has no `label`.

    `path` is absolute, since an earlier job's env may have changed the working folder.
    """
    from rlcli.run.resume import resume
    from rlcli.run.train import train

    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())  # as the user knows it
    # A job that was handed out again waits here while its last process saves.
    with FileLock(path / JOB_LOCK), voice(label=label or "", quiet=label is None):
        if (path / CONFIG).exists():
            return resume(path, changes, callbacks=callbacks).result
        placed = replace(job, config=job.config | {"out": str(path), "name": None})
        return train(placed, callbacks=callbacks).result


def attempt(call: Callable[[], dict[str, Any]], path: Path) -> dict[str, Any] | None:
    """The result of the run at `path`, or None after leaving word there of why it failed."""
    try:
        return call()
    except (UsageError, RunError) as error:
        path.mkdir(parents=True, exist_ok=True)
        RunFolder(path).write_failure(str(error))
        return None
