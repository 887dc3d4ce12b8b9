"""Handing a sweep's jobs to its launcher, and waiting for them to end or to save."""

import importlib
import shlex
import sys
import threading
import time
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rlcli import machine
from rlcli.config.hydra_setup import launch
from rlcli.config.launcher import Launcher
from rlcli.console import say
from rlcli.errors import RunError
from rlcli.formatting import counted
from rlcli.processes.forks import keeper
from rlcli.processes.shares import Needs, Shares
from rlcli.processes.worker import POLL_SECONDS, wind_down
from rlcli.settings import dotted
from rlcli.store.sweep import StoredSweep, SweepFolder
from rlcli.sweep.task import Task, crew
from rlcli.sweep.watch import Watch


def get_ready(launcher: Launcher) -> None:
    """Do now what would otherwise wait for the import of torch."""
    launcher.jobs_at_once(machine.cores())  # refuses a wrong count
    keeper.start()
    if launcher.kind == "joblib":
        importlib.import_module("joblib")


def run_sweep(
    folder: SweepFolder, sweep: StoredSweep, numbers: list[int], needs: Needs, trusted: bool
) -> None:
    """Launch the jobs with these `numbers`, and return once all have ended. Hold the lock first."""
    launcher, launch_id = Launcher(sweep.launcher), uuid.uuid4().hex
    wanted = launcher.jobs_at_once(machine.cores())
    shares = Shares.of(needs, len(numbers), wanted) if launcher.is_here else None
    task = Task(
        folder.path.absolute(),
        launch_id,
        trusted,
        shares if launcher.kind != "basic" else None,
        Path.cwd(),
        [*sys.path],
        [*sys.argv],
    )
    if launcher.kind not in ("basic", "joblib"):
        crew.close()  # it has checked the jobs, and others will run them

    pace = f"{shares.slots} at a time" if shares else f"through {launcher.kind}"
    say(f"Running {counted(len(numbers), 'job')}, {pace}, in {folder.path}")
    folder.give_order(launch_id)
    watch = Watch(folder, sweep, numbers)
    launching = _Launching(partial(_launch, launcher, task, numbers))
    resume = f"rlcli resume {shlex.quote(str(folder.path))}"
    try:
        launching.start()
        while not launching.ended.wait(POLL_SECONDS + len(numbers) / 1000) or not folder.is_idle():
            watch.report()
            if launching.ended.is_set():  # the launcher gave up, but some of its jobs go on
                time.sleep(1)
    except KeyboardInterrupt:
        say("Stopping once the running jobs are saved.")
        # Under submitit, a job that is still queued stops when its turn comes.
        is_queued = launcher.kind in ("local", "slurm")
        wind_down(
            partial(folder.give_order, launch_id),
            lambda: (is_queued or launching.ended.is_set()) and folder.is_idle(),
        )
        say(f"Stopped. Continue with: {resume}")
        raise
    watch.report()
    if launching.error:
        raise RunError(
            f"The {launcher.kind} launcher failed: {launching.error}\nContinue with: {resume}"
        ) from launching.error


def _launch(launcher: Launcher, task: Task, numbers: list[int]) -> None:
    settings, slots = launcher.settings, task.shares.slots if task.shares else len(numbers)
    if launcher.kind == "basic":
        for number in numbers:
            task(number)
    elif launcher.kind == "joblib":
        from joblib import Parallel, delayed

        # Each job has a worker's process already, so threads will do where Hydra's plugin starts
        # processes. Left to itself, joblib would bundle jobs if the first ones were quick.
        options = {key: settings[key] for key in ("verbose", "timeout")}
        Parallel(slots, backend="threading", batch_size=1, **options)(map(delayed(task), numbers))
    else:
        if launcher.kind == "ray" and not settings["ray"]["init"].get("object_store_memory"):
            # Hydra would fill in a size, which Ray refuses when it joins a cluster.
            settings = dotted.updated(settings, {"ray.init.object_store_memory": None})
        # In batches, since submitit's local executor starts all that it is given.
        for start in range(0, len(numbers), slots):
            if not task.stop_signal():
                launch(settings, task.path, numbers[start : start + slots], task)


class _Launching(threading.Thread):
    """Launchers kill their jobs if they are interrupted. No signal reaches them in a thread."""

    def __init__(self, launch_all: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self._launch_all, self.ended = launch_all, threading.Event()
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            self._launch_all()
        except BaseException as error:
            self.error = error
        finally:
            self.ended.set()
