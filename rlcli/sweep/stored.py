"""A sweep as its folder keeps it: its jobs, whose they are, and which of them are left."""

from collections.abc import Mapping
from typing import Any

from rlcli.config.job import Job
from rlcli.processes.worker import Worker
from rlcli.settings import dotted
from rlcli.store import trust
from rlcli.store.folder import writing
from rlcli.store.sweep import StoredJob, StoredSweep, SweepFolder


def job_of(stored: StoredJob, changes: Mapping[str, Any]) -> Job:
    return Job(dotted.updated(stored.config, changes), stored.typed, stored.preset_changes)


def store(folder: SweepFolder, sweep: StoredSweep, checker: Worker) -> None:
    """`checker` has checked the jobs, and so knows where their modules are."""
    for config in _code_naming_parts(sweep):
        checker.call(trust.remember, config, folder.path.absolute())
    with writing(folder.path):
        folder.write(sweep)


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
