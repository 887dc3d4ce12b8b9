"""Checking all the jobs of a sweep or a study before the first starts."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from tqdm import tqdm

from rlcli.config.job import Job
from rlcli.console import voice
from rlcli.errors import UsageError
from rlcli.jobs.pool import Pool
from rlcli.jobs.resources import Needs
from rlcli.settings.checking import parse
from rlcli.settings.schema import Config


def check_all(
    pool: Pool, jobs: Iterable[tuple[str, Job]], here: bool = True, changes: Mapping[str, Any] = {}
) -> Needs:
    """Refuse the first of these labelled jobs whose config is wrong. Return the most any needs.

    Unless they are to run `here`, the GPUs that they name need not be on this machine.
    `changes` are held to what a run may change when it resumes, whether it has begun or not.
    """
    distinct: dict[str, tuple[str, Job]] = {}
    for label, job in jobs:
        distinct.setdefault(json.dumps(job.config | {"seed": 0}, default=repr), (label, job))
    needs, placing = Needs(), {"out": None} if here else {"out": None, "device": "cpu"}
    for label, job in tqdm(distinct.values(), unit="job", delay=3, mininterval=1, leave=False):
        outcome = pool.call(partial(_check, job, changes, placing))
        if isinstance(outcome, UsageError):
            raise UsageError(f"{label}: {outcome}".removeprefix(": "))
        if isinstance(outcome, Needs):  # an env that raises or crashes fails only its own job
            needs |= outcome
    return needs


def _check(job: Job, changes: Mapping[str, Any], placing: dict[str, Any]) -> Needs:
    import torch

    from rlcli.run.resume import changed
    from rlcli.run.train import check

    with voice(quiet=True):
        if changes:
            before = check(replace(job, config=job.config | placing | {"device": "cpu"})).config
            config = changed(asdict(before) | {"device": job.config["device"]}, changes)
            job = Job(config, [*changes])
            if (steps := parse(Config, config).steps) < before.steps:
                raise UsageError(f"steps={steps} is less than the job's {before.steps:,}.")
        plan = check(replace(job, config=job.config | placing))
    threads = 1 if plan.config.threads == "auto" else plan.config.threads
    takes_any_gpu = plan.device.type == "cuda" and plan.config.device in ("auto", "cuda")
    return Needs(threads, torch.cuda.device_count() if takes_any_gpu else 0)
