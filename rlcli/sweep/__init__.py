"""Starting and resuming a sweep: its jobs are composed, checked and stored, and then run."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from rlcli import machine
from rlcli.config.composer import Composer
from rlcli.config.grid import expand, hydra_settings
from rlcli.config.launcher import Launcher
from rlcli.config.stored import with_ids
from rlcli.config.writing import from_python
from rlcli.console import say
from rlcli.errors import UsageError
from rlcli.formatting import counted
from rlcli.processes.shares import Needs
from rlcli.settings import dotted
from rlcli.settings.checking import convert
from rlcli.store.folder import RunFolder, new_folder
from rlcli.store.sweep import StoredJob, StoredSweep, SweepFolder
from rlcli.sweep.jobs import check_all
from rlcli.sweep.launching import get_ready, run_sweep
from rlcli.sweep.stored import job_of, load, pending, store
from rlcli.sweep.task import crew


def start_sweep(composer: Composer, overrides: Sequence[str]) -> SweepFolder:
    grid = expand(composer, overrides)
    launcher = grid.launcher
    with closing(crew):
        get_ready(launcher)
        say(f"Checking {counted(len(grid.jobs), 'job')}.")
        jobs = [_compose(composer, *each) for each in zip(grid.jobs, grid.labels(), strict=True)]
        name, out = jobs[0].config["name"], jobs[0].config["out"] or grid.folder
        if out:
            SweepFolder(Path(out).expanduser()).require_unused(len(jobs))
        needs = _check(launcher, jobs)
        folder = SweepFolder(
            Path(out).expanduser() if out else new_folder(name or "sweep", not name)
        )
        sweep = StoredSweep(jobs, launcher.chosen)
        with RunFolder(folder.path).locked():
            folder.require_unused(len(jobs))
            store(folder, sweep, crew[0])
            run_sweep(folder, sweep, list(range(len(jobs))), needs, trusted=False)
    return folder


def resume_sweep(folder: SweepFolder, values: Mapping[str, Any]) -> None:
    """`values` holds dotted settings for every job, and for the launcher."""
    for_hydra = {key: value for key, value in values.items() if key.startswith("hydra")}
    changes = with_ids(dotted.flatten({k: v for k, v in values.items() if k not in for_hydra}))
    trusted = convert(changes.pop("trust", False), bool, "trust")
    with RunFolder(folder.path).locked(), closing(crew):
        before = load(folder, trusted)
        launcher = _launcher(Launcher(before.launcher), for_hydra)
        launcher.jobs_at_once(machine.cores())  # refuses a wrong count
        sweep = StoredSweep(before.jobs, launcher.chosen, before.changes | changes)
        if numbers := pending(folder, sweep):
            get_ready(launcher)
            needs = _check(launcher, [before.jobs[n] for n in numbers], before.changes, changes)
            store(folder, sweep, crew[0])
            run_sweep(folder, sweep, numbers, needs, trusted)
        else:
            say(f"{folder.path} has finished. Pass a larger steps= to train it further.")


def _compose(composer: Composer, overrides: list[str], label: list[str]) -> StoredJob:
    try:
        job = composer.job(overrides)
    except UsageError as error:
        raise UsageError(f"{' '.join(label)}: {error}" if label else str(error)) from None
    return StoredJob(label, job.config, job.typed, job.preset_changes)


def _check(
    launcher: Launcher,
    jobs: Sequence[StoredJob],
    earlier_changes: Mapping[str, Any] = {},
    changes: Mapping[str, Any] = {},
) -> Needs:
    labelled = ((" ".join(job.label), job_of(job, earlier_changes)) for job in jobs)
    return check_all(crew[0], labelled, launcher.is_here, changes)


def _launcher(stored: Launcher, values: Mapping[str, Any]) -> Launcher:
    if "hydra/launcher" in values:
        choice = from_python({"hydra/launcher": values["hydra/launcher"]})
        stored = Launcher.of(hydra_settings(Composer(), choice))
    return stored.overridden({k: v for k, v in values.items() if k != "hydra/launcher"})
