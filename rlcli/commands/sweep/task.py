"""What a launcher is given to call for each job."""

import os
import signal
import sys
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rlcli import processes
from rlcli.commands.jobs import attempt, finish
from rlcli.commands.shares import Shares
from rlcli.commands.sweep.stored import job_of
from rlcli.commands.worker import Worker
from rlcli.errors import Interrupted
from rlcli.store.sweep import SweepFolder

_RESTARTS = 5  # of a job that something other than the sweep's own command keeps stopping

worker = Worker()  # one for each process that runs jobs, kept from one job to the next


def warm_up(shares: Shares, slot: int) -> None:
    """It waits until the worker is ready, so that the pool hands the next slot to another."""
    worker.call(os.getpid, environment=shares.environment(slot, "cpu"))


@dataclass(frozen=True)
class Task:
    """Runs or resumes one job, wherever the launcher takes it and however often."""

    path: Path
    launch_id: str
    trusted: bool
    shares: Shares | None  # None where a scheduler sees to that
    pool_owner: int | None  # the sweep's process, if this runs in a pool that it owns
    launch_folder: Path
    import_paths: list[str]
    command: list[str]

    def __call__(self, number: int) -> None:
        if self._in_pool():  # one death would make the pool kill jobs as they save
            processes.on_stop(signal.SIG_IGN)
        os.chdir(self.launch_folder)
        sys.path += [path for path in self.import_paths if path not in sys.path]
        sys.argv[:] = self.command
        worker.stop_signal = self._stop_signal
        for _ in range(_RESTARTS):
            if self._stop_signal():
                break
            with suppress(Interrupted):  # preempted: a scheduler's SIGTERM reaches every process
                self._run(number)
                break
        if self._is_orphan():
            worker.close()
            os._exit(1)  # nothing else would end this process

    def _run(self, number: int) -> None:
        folder = SweepFolder(self.path)
        sweep = folder.read()
        stored, path = sweep.jobs[number], folder.run(number).path
        job, label = job_of(stored, sweep.changes), f"{stored.tag(number)} "
        changes = sweep.changes | {"trust": self.trusted}
        with folder.slot() if self.shares else nullcontext(0) as slot:
            share = self.shares.environment(slot, job.config["device"]) if self.shares else {}
            attempt(
                partial(worker.call, finish, job, path, label, changes, environment=share), path
            )

    def _stop_signal(self) -> int:
        if self._is_orphan():
            return signal.SIGTERM
        return SweepFolder(self.path).stop_signal(self.launch_id)

    def _in_pool(self) -> bool:
        return self.pool_owner not in (None, os.getpid())

    def _is_orphan(self) -> bool:
        return self._in_pool() and os.getppid() != self.pool_owner
