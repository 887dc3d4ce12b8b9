"""Handing a sweep's jobs to its launcher, and announcing each one's end.

Command and jobs talk through the sweep's folder alone, which works across machines.
"""

import os
import shlex
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path

from rlcli import machine
from rlcli.config.launcher import Launcher
from rlcli.console import say
from rlcli.errors import RunError
from rlcli.formatting import counted, figure
from rlcli.jobs.pool import POLL_SECONDS, SECONDS_TO_SAVE, Pool, stop_jobs
from rlcli.jobs.resources import Allocation, Needs
from rlcli.jobs.serve import interrupt
from rlcli.processes.child import Child
from rlcli.processes.signals import ignore
from rlcli.store.folder import FAILURE
from rlcli.store.sweep import StoredSweep, SweepFolder
from rlcli.sweep.task import Task
from rlcli.user_modules.ownership import is_strangers

_MAX_BATCH = 1000  # jobs in one call of a launcher; Slurm's default limit on an array


def run_sweep(
    pool: Pool,
    folder: SweepFolder,
    sweep: StoredSweep,
    numbers: Sequence[int],
    needs: Needs,
    trusted: bool,
) -> None:
    """Run the jobs with these `numbers`, and return once all have ended. Hold the lock first."""
    launcher = Launcher(sweep.launcher)
    allocation = Allocation.of(needs, len(numbers), launcher.jobs_at_once(machine.cores()))
    task = Task(folder.path, trusted, launcher.kind, allocation if launcher.is_here else None)
    pace = f"{allocation.slots} at a time" if launcher.is_here else f"through {launcher.kind}"
    say(f"Running {counted(len(numbers), 'job')}, {pace}, in {folder.path}")
    resume = f"Continue with: rlcli resume {shlex.quote(str(folder.path))}"
    folder.begin_launch(task.launch_id)
    endings = _Endings(folder, sweep, numbers)

    def signal_jobs(signum: int) -> None:
        pool.signal_jobs(signum)
        folder.signal_jobs(signum)

    with ExitStack() as stack:
        try:
            if launcher.kind == "basic":
                for number in numbers:
                    task.run(number, pool)
                    endings.announce([number])
                return
            pool.close()  # it has checked the jobs, and others will run them
            child = _start_launcher(launcher, task, numbers)
            stack.callback(child.close)
            pause = POLL_SECONDS + len(numbers) / 1000
            while not child.poll(pause):
                endings.announce(numbers)
            while not folder.is_idle():  # the launcher gave up, but some of its jobs go on
                time.sleep(1 + pause)
                endings.announce(numbers)
            endings.announce(numbers)
            child.recv()
        except RunError as error:
            raise RunError(f"The {launcher.kind} launcher failed: {error}\n{resume}") from None
        except KeyboardInterrupt:
            say("Stopping once the running jobs are saved.")
            stop_jobs(signal_jobs, folder.is_idle)
            say(f"Stopped. {resume}")
            raise


def _start_launcher(launcher: Launcher, task: Task, numbers: Sequence[int]) -> Child:
    """In a child, since launchers kill their jobs if they are interrupted."""

    def save_and_exit(signum: int, frame: object) -> None:
        task.request_stop()
        while not task.folder.is_idle():
            time.sleep(POLL_SECONDS)
        interrupt(signum, None)

    outlives = launcher.kind == "slurm"  # its jobs carry on if the command is killed
    return Child(
        _launch,
        *(launcher, task, numbers),
        name="Its process",
        env={"PYTHONSAFEPATH": "1"},  # or the launcher's workers import from the working folder
        grace=0 if outlives else SECONDS_TO_SAVE,
        handler=ignore if outlives else save_and_exit,
    )


def _launch(pipe: Connection, launcher: Launcher, task: Task, numbers: Sequence[int]) -> None:
    if is_strangers(Path.cwd()):  # Ray's workers would import from it
        os.chdir(sys.prefix)
    slots = task.allocation.slots if task.allocation else 0
    size = slots if launcher.kind == "local" else _MAX_BATCH  # it starts all that it is given
    for start in range(0, len(numbers), size):
        if not task.folder.stop_signal(task.launch_id):
            launcher.launch(task, numbers[start : start + size], slots, task.folder.path)


class _Endings:
    """Announces each job once its folder shows that it has ended, or ended again."""

    def __init__(self, folder: SweepFolder, sweep: StoredSweep, numbers: Sequence[int]) -> None:
        self._folder, self._jobs = folder, sweep.jobs
        self._before = {number: folder.outcome(number) for number in numbers}
        self._failures: set[str] = set()

    def announce(self, numbers: Sequence[int]) -> None:
        for number in filter(self._before.__contains__, numbers):
            state, _ = outcome = self._folder.outcome(number)
            if state == "unfinished" or outcome == self._before[number]:
                continue
            del self._before[number]
            run, name = self._folder.run(number), self._jobs[number].tag(number)
            count = f"{len(self._jobs) - len(self._before):,} of {len(self._jobs):,} ended"
            if state == "finished" and (result := run.read_result()):
                say(f"{name} Finished with return {figure(result['return_mean'])} ({count}).")
                continue
            failure = run.read_failure()  # a repeated traceback is cut to its last line
            why = failure.rpartition("\n")[2] if failure in self._failures else failure
            self._failures.add(failure)
            say(f"{name} Failed ({count}); see {run.path / FAILURE}\n{why}")
