"""Handing a sweep's jobs to its launcher, and announcing each one's end.

Command and jobs talk through the sweep's folder alone, which works across machines.
"""

import os
import signal
import sys
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from rlcli.config.job import Job
from rlcli.config.launcher import Launcher
from rlcli.console import say
from rlcli.errors import Interrupted, RunError
from rlcli.formatting import counted, figure
from rlcli.jobs.needs import Needs, allocate
from rlcli.jobs.pool import POLL_SECONDS, Environment, Pool, record_failure, stop_jobs
from rlcli.jobs.worker import SECONDS_TO_SAVE, finish, interrupt
from rlcli.paths import for_shell
from rlcli.processes.child import Child
from rlcli.processes.signals import STOP_SIGNALS, ignore
from rlcli.settings import dotted
from rlcli.store.folder import FAILURE
from rlcli.store.sweep import StoredSweep, SweepFolder
from rlcli.user_modules.ownership import is_strangers

_MAX_BATCH = 1000  # jobs in one call of a launcher; Slurm's default limit on an array
_RESTARTS = 5  # of a job that something other than the sweep's own command keeps stopping


def job_of(sweep: StoredSweep, number: int) -> Job:
    stored = sweep.jobs[number]
    return Job(dotted.updated(stored.config, sweep.changes), stored.typed, stored.preset_changes)


def run_sweep(
    pool: Pool, folder: SweepFolder, numbers: Sequence[int], needs: Needs, trusted: bool = False
) -> None:
    """Run the jobs with these `numbers`, and return once all have ended. Hold the lock first."""
    sweep = folder.read()
    launcher = Launcher(sweep.launcher)
    slots = allocate(needs, len(numbers), launcher.jobs_at_once()) if launcher.is_here else []
    task = Task(folder.path, trusted, launcher, slots)
    pace = f"{len(slots)} at a time" if slots else f"through {launcher.kind}"
    say(f"Running {counted(len(numbers), 'job')}, {pace}, in {folder.path}")
    resume = f"Continue with: rlcli resume {for_shell(folder.path)}"
    folder.begin_launch(task.launch_id)
    endings = _Endings(folder, sweep, numbers)
    with ExitStack() as stack:
        try:
            if launcher.kind == "basic":
                for number in numbers:
                    task.run(sweep, number, pool)
                    endings.announce([number])
                return
            pool.close()  # it has checked the jobs, and others will run them
            child = task.start_launcher(numbers)
            stack.callback(child.close)
            while not (child.poll() and folder.is_idle()):  # jobs may outlast a failed launcher
                time.sleep(POLL_SECONDS + len(numbers) / 1000)
                endings.announce(numbers)
            endings.announce(numbers)
            child.recv()
        except RunError as error:
            raise RunError(f"The {launcher.kind} launcher failed: {error}\n{resume}") from None
        except KeyboardInterrupt:
            say("Stopping once the running jobs are saved.")
            pool.close()
            stop_jobs(folder.signal_jobs, folder.is_idle)
            say(f"Stopped. {resume}")
            raise


@dataclass(frozen=True)
class Task:
    """Runs or resumes one job in a worker, wherever the launcher takes it and however often."""

    path: Path  # the sweep's, as the user knows it
    trusted: bool
    launcher: Launcher = field(compare=False)
    slots: list[Environment] = field(compare=False)  # none where a scheduler sees to that
    launch_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    launch_folder: Path = field(default_factory=Path.cwd)
    import_paths: tuple[str, ...] = field(default_factory=lambda: tuple(sys.path))
    command: tuple[str, ...] = field(default_factory=lambda: tuple(sys.argv))

    @property
    def folder(self) -> SweepFolder:
        return SweepFolder(self.launch_folder / self.path)

    def start_launcher(self, numbers: Sequence[int]) -> Child:
        """Start it in a child, since launchers kill their jobs if they are interrupted."""
        outlives = self.launcher.kind == "slurm"  # its jobs carry on if the command is killed
        return Child(
            self._launch,
            numbers,
            name="Its process",
            env={"PYTHONSAFEPATH": "1"},  # or the launcher's workers import from the working folder
            grace=0 if outlives else SECONDS_TO_SAVE,
            handler=ignore if outlives else self._save_and_exit,
        )

    def _launch(self, pipe: object, numbers: Sequence[int]) -> None:
        if is_strangers(Path.cwd()):  # Ray's workers would import from it
            os.chdir(sys.prefix)
        # submitit's local executor starts all that it is given.
        size = len(self.slots) if self.launcher.kind == "local" else _MAX_BATCH
        for start in range(0, len(numbers), size):
            if not self._stop_signal():
                batch = numbers[start : start + size]
                self.launcher.launch(self, batch, len(self.slots), self.folder.path)

    def __call__(self, number: int) -> None:
        """In a launcher's process: take on the command's state, and run the job."""
        os.chdir(self.launch_folder)
        sys.path[:] = dict.fromkeys([*self.import_paths, *sys.path])
        sys.argv[:] = self.command
        if self.launcher.kind == "joblib":  # which would kill all jobs if this process died
            for signum in STOP_SIGNALS:
                signal.signal(signum, self._request_stop)
        sweep, pool, _ = _kept_between_jobs(self)
        self.run(sweep, number, pool)

    def run(self, sweep: StoredSweep, number: int, pool: Pool) -> None:
        path, changes = self.path / str(number), sweep.changes | {"trust": self.trusted}
        call = partial(finish, job_of(sweep, number), path, f"{sweep.tag(number)} ", changes)
        for _ in range(_RESTARTS):
            # A job is interrupted if it is preempted: a scheduler signals all of its processes.
            outcome = None if self._stop_signal() else pool.call(call, self._stop_signal)
            if not isinstance(outcome, Interrupted):
                break
        if isinstance(outcome, Exception) and not self._stop_signal():
            record_failure(path, outcome)

    def _stop_signal(self) -> int:
        return self.folder.stop_signal(self.launch_id)

    def _request_stop(self, *_: object) -> None:
        if not self._stop_signal():  # or else they are stopping, or belong to a later launch
            self.folder.signal_jobs(signal.SIGTERM)

    def _save_and_exit(self, signum: int, frame: object) -> None:
        self._request_stop()
        while not self.folder.is_idle():
            time.sleep(POLL_SECONDS)
        interrupt(signum)


@cache
def _kept_between_jobs(task: Task) -> tuple[StoredSweep, Pool, object]:
    """The sweep, a worker and the lock on its slot, for as long as a launcher's process lives."""
    slot, lock = task.folder.claim_slot() if task.slots else (0, None)
    environment = task.slots[slot % len(task.slots)] if task.slots else {}
    return task.folder.read(), Pool([{**environment, "PYTHONSAFEPATH": None}]), lock


class _Endings:
    """Announces each job once its folder shows that it has ended, or ended again."""

    def __init__(self, folder: SweepFolder, sweep: StoredSweep, numbers: Sequence[int]) -> None:
        self._folder, self._sweep = folder, sweep
        self._before = {number: folder.outcome(number) for number in numbers}
        self._failures: set[str] = set()

    def announce(self, numbers: Sequence[int]) -> None:
        for number in filter(self._before.__contains__, numbers):
            state, _ = outcome = self._folder.outcome(number)
            if state == "unfinished" or outcome == self._before[number]:
                continue
            del self._before[number]
            run, name, jobs = self._folder.run(number), self._sweep.tag(number), self._sweep.jobs
            count = f"{len(jobs) - len(self._before):,} of {len(jobs):,} ended"
            if state == "finished" and (result := run.read_result()):
                say(f"{name} Finished with return {figure(result['return_mean'])} ({count}).")
                continue
            failure = run.read_failure()  # a repeated traceback is cut to its last line
            why = failure.rpartition("\n")[2] if failure in self._failures else failure
            self._failures.add(failure)
            say(f"{name} Failed ({count}); see {run.path / FAILURE}\n{why}")
