"""Checking jobs before the first starts, and dividing the machine by what they need."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple

from rlcli import machine
from rlcli.config.job import Job
from rlcli.console import bar_class, voice
from rlcli.errors import UsageError
from rlcli.jobs.pool import Environment, Pool
from rlcli.settings.checking import parse
from rlcli.settings.schema import Config


class Needs(NamedTuple):
    """The most that any job asks for."""

    threads: int = 1
    gpus: int = 0  # those on this machine, if a job runs on one
    names_gpu: bool = False  # as device=cuda:1 does, and then all GPUs must stay visible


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
    checks = bar_class()(distinct.values(), "Checking", delay=3, mininterval=1, leave=False)
    for label, job in checks:
        outcome = pool.call(partial(_check, job, changes, placing))
        if isinstance(outcome, UsageError):
            raise UsageError(f"{label}: {outcome}".removeprefix(": "))
        if isinstance(outcome, Needs):  # an env that raises or crashes fails only its own job
            needs = Needs._make(map(max, needs, outcome))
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
    gpus = torch.cuda.device_count() if plan.device.type == "cuda" else 0
    return Needs(threads, gpus, names_gpu=plan.config.device not in ("auto", "cpu", "cuda"))


def allocate(needs: Needs, jobs: int, wanted: int | None = None) -> list[Environment]:
    """For each job that runs at once, the variables that keep it to its cores and its GPU.

    Unless a number is `wanted`, those are as many as have a core each, and a GPU if need be.
    """
    cores, gpus = machine.cores(), 0 if needs.names_gpu else needs.gpus
    slots = max(1, min(jobs, wanted or min(cores // needs.threads, gpus or cores)))
    visible = os.getenv("CUDA_VISIBLE_DEVICES")  # always passed on, as submitit_local hides all
    ids = visible.split(",") if visible else list(map(str, range(gpus)))
    shared = {"OMP_NUM_THREADS": str(max(1, cores // slots))}
    own_gpus = [ids[slot % gpus] if gpus else visible for slot in range(slots)]
    return [shared | {"CUDA_VISIBLE_DEVICES": gpu} for gpu in own_gpus]
