"""`rlcli train -m` and `rlcli resume SWEEP`: compose, check, store, run and compare the jobs."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from rlcli import machine
from rlcli.cli.columns import columns
from rlcli.commands.jobs import check_all
from rlcli.commands.sweep import job_of, load, pending, run_sweep, store, worker
from rlcli.config import dotted
from rlcli.config.composer import Composer
from rlcli.config.grid import expand, hydra_settings
from rlcli.config.launcher import Launcher
from rlcli.config.overrides import from_python
from rlcli.console import say
from rlcli.errors import UsageError
from rlcli.settings import convert
from rlcli.store.folder import RunFolder, new_folder
from rlcli.store.sweep import StoredJob, StoredSweep, SweepFolder


def sweep(composer: Composer, overrides: Sequence[str]) -> int:
    grid = expand(composer, overrides)
    launcher = grid.launcher
    launcher.jobs_at_once(machine.cores())
    say(f"Checking {len(grid.jobs):,} job{'s' * (len(grid.jobs) > 1)}.")
    with closing(worker):
        worker.start()
        jobs = [_compose(composer, *each) for each in zip(grid.jobs, grid.labels(), strict=True)]
        name, out = jobs[0].config["name"], jobs[0].config["out"] or grid.folder
        if out:
            SweepFolder(Path(out).expanduser()).require_unused(len(jobs))
        labelled = ((" ".join(job.label), job_of(job, {})) for job in jobs)
        needs = check_all(worker, labelled, launcher.is_here)
        folder = SweepFolder(
            Path(out).expanduser() if out else new_folder(name or "sweep", not name)
        )
        stored = StoredSweep(jobs, launcher.chosen)
        with RunFolder(folder.path).locked():
            folder.require_unused(len(jobs))
            store(folder, stored)
            run_sweep(folder, stored, list(range(len(jobs))), needs, trusted=False)
    return _conclude(folder, stored)


def _compose(composer: Composer, overrides: list[str], label: list[str]) -> StoredJob:
    try:
        job = composer.job(overrides)
    except UsageError as error:
        raise UsageError(f"{' '.join(label)}: {error}" if label else str(error)) from None
    return StoredJob(label, job.config, job.typed, job.preset_changes)


def resume_sweep(folder: SweepFolder, values: Mapping[str, Any]) -> int:
    """`values` holds dotted settings for every job, and for the launcher."""
    for_hydra = {key: value for key, value in values.items() if key.startswith("hydra")}
    changes = dotted.flatten({key: values[key] for key in values.keys() - for_hydra.keys()})
    trusted = convert(changes.pop("trust", False), bool, "trust")
    with RunFolder(folder.path).locked(), closing(worker):
        before = load(folder, trusted)
        launcher = _launcher(Launcher(before.launcher), for_hydra)
        launcher.jobs_at_once(machine.cores())
        stored = StoredSweep(before.jobs, launcher.chosen, before.changes | changes)
        if numbers := pending(folder, stored):
            jobs = [before.jobs[number] for number in numbers]
            labelled = ((" ".join(job.label), job_of(job, before.changes)) for job in jobs)
            needs = check_all(worker, labelled, launcher.is_here, changes)
            store(folder, stored)
            run_sweep(folder, stored, numbers, needs, trusted)
        else:
            say(f"{folder.path} has finished. Pass a larger steps= to train it further.")
    return _conclude(folder, stored)


def _launcher(stored: Launcher, values: Mapping[str, Any]) -> Launcher:
    if "hydra/launcher" in values:
        choice = from_python({"hydra/launcher": values["hydra/launcher"]})
        stored = Launcher.of(hydra_settings(Composer(), choice))
    return stored.overridden({k: v for k, v in values.items() if k != "hydra/launcher"})


def _conclude(folder: SweepFolder, sweep: StoredSweep) -> int:
    """Print the comparison, and return the exit status."""
    groups: dict[str, list[dict[str, Any] | str]] = defaultdict(list)
    for number, job in enumerate(sweep.jobs):
        setting = " ".join(text for text in job.label if not text.startswith("seed="))
        state, _ = folder.outcome(number)
        result = folder.run(number).read_result() if state == "finished" else None
        groups[setting or "all jobs"].append(result or state)
    header = ["setting", "finished", "return", "std", "worst", "best", "steps", "seconds", ""]
    print(columns([header, *(_row(*group) for group in groups.items())]))
    path = shlex.quote(str(folder.path))
    print(f"  rlcli report {path}")
    if left := sum(isinstance(end, str) for ends in groups.values() for end in ends):
        say(f"{left:,} of {len(sweep.jobs):,} did not finish. Try again with: rlcli resume {path}")
    return 1 if left else 0


def _row(setting: str, ends: list[dict[str, Any] | str]) -> list[str]:
    """The final returns of one setting, over its seeds."""
    results = [end for end in ends if isinstance(end, dict)]
    note = ", ".join(f"{ends.count(s)} {s}" for s in ("failed", "unfinished") if s in ends)
    figures = [""] * 6
    if results:
        returns = [result["return_mean"] for result in results]
        figures = [
            f"{fmean(returns):,.1f}",
            f"{stdev(returns):,.1f}" if len(returns) > 1 else "",
            f"{min(returns):,.1f}",
            f"{max(returns):,.1f}",
            f"{fmean(result['steps'] for result in results):,.0f}",
            f"{fmean(result['train_seconds'] for result in results):,.1f}",
        ]
    return [setting, f"{len(results)} of {len(ends)}", *figures, note]
