"""What a launcher is given to call for each job."""

import os
import signal
import sys
import uuid
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from rlcli.config.job import Job
from rlcli.errors import Interrupted
from rlcli.jobs.finish import finish, record_failure
from rlcli.jobs.pool import Pool
from rlcli.jobs.resources import Allocation
from rlcli.processes.signals import STOP_SIGNALS
from rlcli.settings import dotted
from rlcli.store.sweep import StoredJob, StoredSweep, SweepFolder

_RESTARTS = 5  # of a job that something other than the sweep's own command keeps stopping

_kept: list[Pool] = []  # in a launcher's process, the worker of its last job


def job_of(stored: StoredJob, changes: Mapping[str, Any]) -> Job:
    return Job(dotted.updated(stored.config, changes), stored.typed, stored.preset_changes)


@dataclass(frozen=True)
class Task:
    """Runs or resumes one job in a worker, wherever the launcher takes it and however often."""

    path: Path  # the sweep's, as the user knows it
    trusted: bool
    launcher: str
    allocation: Allocation | None  # None where a scheduler sees to that
    launch_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    launch_folder: Path = field(default_factory=Path.cwd)
    import_paths: tuple[str, ...] = field(default_factory=lambda: tuple(sys.path))
    command: tuple[str, ...] = field(default_factory=lambda: tuple(sys.argv))

    @property
    def folder(self) -> SweepFolder:
        return SweepFolder(self.launch_folder / self.path)

    def __call__(self, number: int) -> None:
        """In a launcher's process: take on the command's state, and run the job."""
        os.chdir(self.launch_folder)
        sys.path[:] = dict.fromkeys([*self.import_paths, *sys.path])
        sys.argv[:] = self.command
        if self.launcher == "joblib":  # were this process to die, joblib would kill all the jobs
            for signum in STOP_SIGNALS:
                signal.signal(signum, self.request_stop)
        device = job_of(_sweep(self).jobs[number], _sweep(self).changes).config.get("device")
        with self.folder.slot() if self.allocation else nullcontext(0) as slot:
            environment = self.allocation.environment(slot, device) if self.allocation else {}
            environments = [environment | {"PYTHONSAFEPATH": None}]
            if _kept and _kept[0].environments != environments:
                _kept.pop().close()
            _kept[:] = _kept or [Pool(environments)]
            self.run(number, _kept[0])

    def run(self, number: int, pool: Pool) -> None:
        sweep, path = _sweep(self), self.path / str(number)
        job, label = job_of(sweep.jobs[number], sweep.changes), sweep.jobs[number].tag(number)
        call = partial(finish, job, path, f"{label} ", sweep.changes | {"trust": self.trusted})
        stop_signal = partial(self.folder.stop_signal, self.launch_id)
        for _ in range(_RESTARTS):
            # A job is interrupted if it is preempted: a scheduler signals all of its processes.
            outcome = None if stop_signal() else pool.call(call, stop_signal)
            if not isinstance(outcome, Interrupted):
                break
        if isinstance(outcome, Exception) and not stop_signal():
            record_failure(path, outcome)

    def request_stop(self, *_: object) -> None:
        """A signal handler that has all jobs save and stop."""
        if not self.folder.stop_signal(self.launch_id):
            self.folder.signal_jobs(signal.SIGTERM)


@lru_cache(1)
def _sweep(task: Task) -> StoredSweep:
    return task.folder.read()
