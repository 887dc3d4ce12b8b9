"""What a launcher is given to call for each job."""

import os
import sys
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rlcli.errors import Interrupted
from rlcli.processes.shares import Shares
from rlcli.processes.worker import Crew
from rlcli.store.sweep import SweepFolder
from rlcli.sweep.jobs import attempt, finish
from rlcli.sweep.stored import job_of

_RESTARTS = 5  # of a job that something other than the sweep's own command keeps stopping

crew = Crew()  # one for each process that is handed jobs, kept from one job to the next


@dataclass(frozen=True)
class Task:
    """Runs or resumes one job, wherever the launcher takes it and however often."""

    path: Path
    launch_id: str
    trusted: bool
    shares: Shares | None  # None where a scheduler sees to that
    launch_folder: Path
    import_paths: list[str]
    command: list[str]

    def __call__(self, number: int) -> None:
        os.chdir(self.launch_folder)
        sys.path += [path for path in self.import_paths if path not in sys.path]
        sys.argv[:] = self.command
        for _ in range(_RESTARTS):
            if self.stop_signal():
                break
            with suppress(Interrupted):  # preempted: a scheduler's SIGTERM reaches every process
                self._run(number)
                break

    def _run(self, number: int) -> None:
        folder = SweepFolder(self.path)
        sweep = folder.read()
        stored, path = sweep.jobs[number], folder.run(number).path
        job, label = job_of(stored, sweep.changes), f"{stored.tag(number)} "
        changes = sweep.changes | {"trust": self.trusted}
        with folder.slot() if self.shares else nullcontext(0) as slot:
            worker = crew[slot]
            worker.stop_signal = self.stop_signal
            if self.shares:
                worker.keep_to(self.shares.environment(slot, job.config["device"]))
            attempt(partial(worker.call, finish, job, path, label, changes), path)

    def stop_signal(self) -> int:
        return SweepFolder(self.path).stop_signal(self.launch_id)
