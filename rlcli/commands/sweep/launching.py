"""Handing a sweep's jobs to its launcher, and waiting for them to end or to save."""

import os
import shlex
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rlcli import machine
from rlcli.commands.shares import Needs, Shares
from rlcli.commands.sweep.task import Task, warm_up, worker
from rlcli.commands.sweep.watch import Watch
from rlcli.commands.text import counted
from rlcli.commands.worker import POLL_SECONDS, wind_down
from rlcli.config import dotted
from rlcli.config.hydra_setup import launch
from rlcli.config.launcher import Launcher
from rlcli.console import say
from rlcli.errors import RunError
from rlcli.store.sweep import StoredSweep, SweepFolder


def run_sweep(
    folder: SweepFolder, sweep: StoredSweep, numbers: list[int], needs: Needs, trusted: bool
) -> None:
    """Launch the jobs with these `numbers`, and return once all have ended. Hold the lock first."""
    launcher, launch_id = Launcher(sweep.launcher), uuid.uuid4().hex
    settings, shares, batch = launcher.settings, None, len(numbers)
    if launcher.is_here:
        shares = Shares.of(needs, len(numbers), launcher.jobs_at_once(machine.cores()))
        if launcher.kind == "joblib":
            settings = _pool_settings(launcher, shares)
        else:
            batch = shares.slots  # submitit's local executor starts all that it is given
    elif launcher.kind == "ray" and not settings["ray"]["init"].get("object_store_memory"):
        # Hydra would fill in a size, which Ray refuses when it joins a cluster.
        settings = dotted.updated(settings, {"ray.init.object_store_memory": None})
    task = Task(
        folder.path.absolute(),
        launch_id,
        trusted,
        shares if launcher.kind != "basic" else None,
        os.getpid() if launcher.kind == "joblib" else None,
        Path.cwd(),
        [*sys.path],
        [*sys.argv],
    )
    if launcher.kind != "basic":
        worker.close()  # it has checked the jobs, and others will run them

    def launch_all() -> None:
        for start in range(0, len(numbers), batch):
            if not folder.stop_signal(launch_id):
                launch(settings, task.path, numbers[start : start + batch], task)

    pace = f"{shares.slots} at a time" if shares else f"through {launcher.kind}"
    say(f"Running {counted(len(numbers), 'job')}, {pace}, in {folder.path}")
    folder.give_order(launch_id)
    watch, launching = Watch(folder, sweep, numbers), _Launching(launch_all)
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


@contextmanager
def warming_up(launcher: Launcher, jobs: int) -> Iterator[None]:
    """Meanwhile, have joblib's pool import torch. It keeps its processes for the next launch.

    Jobs that turn out to need several threads or a GPU get other shares, and so a new pool.
    """
    shares = Shares.of(Needs(), jobs, launcher.jobs_at_once(machine.cores()))
    if launcher.kind != "joblib" or shares.slots == 1:
        yield
        return
    settings, task = _pool_settings(launcher, shares), partial(warm_up, shares)
    with TemporaryDirectory() as folder:  # a launch makes its folder, and the sweep may be refused
        launching = _Launching(partial(launch, settings, Path(folder), range(shares.slots), task))
        launching.start()
        try:
            yield
        finally:
            launching.join()


def _pool_settings(launcher: Launcher, shares: Shares) -> dict[str, Any]:
    """Left to itself, joblib would hand out jobs in bundles if the first ones were quick."""
    return launcher.settings | {"n_jobs": shares.slots, "batch_size": 1}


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
