"""Starting and resuming a sweep: its jobs are composed, checked and stored, and then run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from rlcli.config.composer import Composer
from rlcli.config.grid import expand, hydra_settings
from rlcli.config.job import Job
from rlcli.config.launcher import Launcher
from rlcli.config.stored import with_ids
from rlcli.config.writing import from_python
from rlcli.console import say
from rlcli.errors import UsageError
from rlcli.formatting import counted
from rlcli.jobs.needs import check_all
from rlcli.jobs.pool import Pool
from rlcli.paths import user_path
from rlcli.settings import dotted
from rlcli.settings.checking import convert
from rlcli.store import trust
from rlcli.store.folder import RunFolder, new_folder, writing
from rlcli.store.sweep import StoredJob, StoredSweep, SweepFolder
from rlcli.sweep.dispatch import job_of, run_sweep
from rlcli.user_modules import add_working_folder
from rlcli.user_modules.ownership import claim


def start_sweep(composer: Composer, overrides: Sequence[str]) -> SweepFolder:
    with closing(Pool()) as pool:  # its worker imports torch while the jobs are composed
        grid = expand(composer, overrides)
        say(f"Checking {counted(len(grid.jobs), 'job')}.")
        jobs = [_compose(composer, *pair) for pair in zip(grid.jobs, grid.labels(), strict=True)]
        name, out = jobs[0].config["name"], jobs[0].config["out"] or grid.folder
        if out:
            SweepFolder(user_path(out)).require_unused(len(jobs))
        sweep, numbers = StoredSweep(jobs, grid.launcher.chosen), range(len(jobs))
        needs = check_all(pool, _labelled(sweep, numbers), grid.launcher.is_here)
        folder = SweepFolder(user_path(out) if out else new_folder(name or "sweep", not name))
        with RunFolder(folder.path).locked():
            folder.require_unused(len(jobs))
            claim(folder.path)
            _store(folder, sweep)
            run_sweep(pool, folder, numbers, needs)
    return folder


def resume_sweep(folder: SweepFolder, values: Mapping[str, Any]) -> None:
    """`values` holds dotted settings for every job, and for the launcher."""
    for_hydra = {key: value for key, value in values.items() if key.startswith("hydra")}
    changes = with_ids(dotted.flatten({k: v for k, v in values.items() if k not in for_hydra}))
    trusted = convert(changes.pop("trust", False), bool, "trust")
    with RunFolder(folder.path).locked():
        folder.require_plain()
        before = folder.read()
        _require_trust(before, folder.path, trusted)
        launcher = Launcher(before.launcher)
        if choice := for_hydra.pop("hydra/launcher", None):
            hydra = hydra_settings(Composer(), from_python({"hydra/launcher": choice}))
            launcher = Launcher.of(hydra)
        launcher = launcher.overridden(for_hydra)
        sweep = StoredSweep(before.jobs, launcher.chosen, before.changes | changes)
        numbers = [n for n in range(len(sweep.jobs)) if not _is_done(folder, n, sweep.changes)]
        if not numbers:
            say(f"{folder.path} has finished. Pass a larger steps= to train it further.")
            return
        with closing(Pool()) as pool:
            needs = check_all(pool, _labelled(before, numbers), launcher.is_here, changes)
            _store(folder, sweep)
            run_sweep(pool, folder, numbers, needs, trusted)


def _compose(composer: Composer, overrides: list[str], label: list[str]) -> StoredJob:
    try:
        job = composer.job(overrides)
    except UsageError as error:
        raise UsageError(f"{' '.join(label)}: {error}".removeprefix(": ")) from None
    return StoredJob(label, job.config, job.typed, job.preset_changes)


def _labelled(sweep: StoredSweep, numbers: Sequence[int]) -> Iterator[tuple[str, Job]]:
    return ((" ".join(sweep.jobs[number].label), job_of(sweep, number)) for number in numbers)


def _store(folder: SweepFolder, sweep: StoredSweep) -> None:
    for config in _needing_trust(sweep):
        add_working_folder(trust.imports(config))
        trust.remember(config, folder.path)
    with writing(folder.path):
        folder.write(sweep)


def _require_trust(sweep: StoredSweep, path: Path, trusted: bool) -> None:
    for config in _needing_trust(sweep):
        trust.require(config, path, trusted)
        trust.require_for_weights(config, path, trusted)


def _needing_trust(sweep: StoredSweep) -> list[dict[str, Any]]:
    """The distinct configs that name code or weights. A launcher's can hold shell commands."""
    configs = [dotted.updated(job.config, sweep.changes) | {"seed": 0} for job in sweep.jobs]
    configs += [] if Launcher(sweep.launcher).is_harmless else [{"launcher": sweep.launcher}]
    distinct = {repr(config): config for config in configs}.values()
    return [x for x in distinct if trust.imports(x) or x.get("init_from") or x.get("demos")]


def _is_done(folder: SweepFolder, number: int, changes: Mapping[str, Any]) -> bool:
    """Whether the job has finished, and did so with these `changes`."""
    if folder.outcome(number)[0] != "finished":
        return False
    config = folder.run(number).read_config() if changes else {}
    return dotted.updated(config, changes) == config
