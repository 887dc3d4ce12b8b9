"""Seeing a sweep's jobs through: what the launcher's workers do, and the watch kept on them."""

import os
import shlex
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rlcli import machine
from rlcli.commands.jobs import attempt, finish
from rlcli.commands.shares import Needs, Shares
from rlcli.commands.worker import POLL_SECONDS, STOP_SIGNALS, Worker, wind_down
from rlcli.config import dotted
from rlcli.config.composer import Job
from rlcli.config.hydra_setup import launch
from rlcli.config.launcher import Launcher
from rlcli.console import say
from rlcli.errors import Interrupted, RunError
from rlcli.store import trust
from rlcli.store.folder import FAILURE, writing
from rlcli.store.sweep import StoredJob, StoredSweep, SweepFolder

_RESTARTS = 5  # of a job that something other than the sweep's own command keeps stopping

worker = Worker()  # one for each process that runs jobs, kept from one job to the next


def job_of(stored: StoredJob, changes: Mapping[str, Any]) -> Job:
    return Job(dotted.updated(stored.config, changes), stored.typed, stored.preset_changes)


def tag(number: int, label: Sequence[str]) -> str:
    return f"[{' '.join([str(number), *label])}]"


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
        if self._in_pool():
            for signum in STOP_SIGNALS:  # one death would make the pool kill jobs as they save
                signal.signal(signum, signal.SIG_IGN)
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
        job, label = job_of(stored, sweep.changes), f"{tag(number, stored.label)} "
        if path.is_relative_to(self.launch_folder):
            path = path.relative_to(self.launch_folder)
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


def store(folder: SweepFolder, sweep: StoredSweep) -> None:
    worker.call(_remember, sweep, folder.path)  # having checked the jobs, it knows their modules
    with writing(folder.path):
        folder.write(sweep)


def _remember(sweep: StoredSweep, path: Path) -> None:
    for config in _code_naming_parts(sweep):
        trust.remember(config, path)


def load(folder: SweepFolder, trusted: bool) -> StoredSweep:
    sweep = folder.read()
    for config in _code_naming_parts(sweep):
        trust.require(config, folder.path, trusted)
    return sweep


def _code_naming_parts(sweep: StoredSweep) -> list[dict[str, Any]]:
    """A launcher's settings count too: they can hold shell commands."""
    configs = (job_of(job, sweep.changes).config | {"seed": 0} for job in sweep.jobs)
    return [{"launcher": sweep.launcher}, *configs]


def pending(folder: SweepFolder, sweep: StoredSweep) -> list[int]:
    """The jobs that have not finished, or that did so before their settings were changed."""

    def is_done(number: int) -> bool:
        if folder.outcome(number)[0] != "finished":
            return False
        config = folder.run(number).read_config() if sweep.changes else {}
        return dotted.updated(config, sweep.changes) == config

    return [number for number in range(len(sweep.jobs)) if not is_done(number)]


def run_sweep(
    folder: SweepFolder, sweep: StoredSweep, numbers: list[int], needs: Needs, trusted: bool
) -> None:
    """Launch the jobs with these `numbers`, and return once all have ended. Hold the lock first."""
    launcher, launch_id = Launcher(sweep.launcher), uuid.uuid4().hex
    settings, shares, batch = launcher.settings, None, len(numbers)
    if launcher.is_here:
        shares = Shares.of(needs, len(numbers), launcher.jobs_at_once(machine.cores()))
        if launcher.kind == "joblib":
            # Left to itself, joblib would hand out jobs in bundles if the first ones were quick.
            settings |= {"n_jobs": shares.slots, "batch_size": 1}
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
    say(f"Running {len(numbers):,} job{'s' * (len(numbers) > 1)}, {pace}, in {folder.path}")
    folder.give_order(launch_id)
    watch, launching = _Watch(folder, sweep, numbers), _Launching(launch_all)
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


class _Watch:
    """Announces each job's end as it shows in the folder, which works across machines."""

    def __init__(self, folder: SweepFolder, sweep: StoredSweep, numbers: Iterable[int]) -> None:
        self._folder, self._jobs = folder, sweep.jobs
        self._before = {number: folder.outcome(number) for number in numbers}
        self._shown: set[str] = set()

    def report(self) -> None:
        for number, before in list(self._before.items()):
            state, _ = outcome = self._folder.outcome(number)
            if state == "unfinished" or outcome == before:
                continue
            del self._before[number]
            run, name = self._folder.run(number), tag(number, self._jobs[number].label)
            count = f"{len(self._jobs) - len(self._before):,} of {len(self._jobs):,} ended"
            if state == "finished" and (result := run.read_result()):
                say(f"{name} Finished with return {result['return_mean']:,.1f} ({count}).")
            else:
                say(f"{name} Failed ({count}); see {run.path / FAILURE}\n{self._why(run.path)}")

    def _why(self, path: Path) -> str:
        """The whole traceback the first time, and its last line when another job repeats it."""
        text = (path / FAILURE).read_text("utf-8", errors="replace").strip()
        is_repeat = text in self._shown
        self._shown.add(text)
        return text.rpartition("\n")[2] if is_repeat else text
