"""Training one trial in a worker, and asking at each stage whether to prune it."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from rlcli.config.job import Job
from rlcli.jobs.worker import finish
from rlcli.settings import dotted
from rlcli.settings.checking import parse
from rlcli.settings.schema import Config

_STAGES = 5  # a trial can be pruned at the end of each but the first and the last


def train_trial(job: Job, path: Path, should_prune: Callable[[int, float], bool]) -> dict[str, Any]:
    """Pruning goes by the training episodes, which cost nothing to look at."""
    config = parse(Config, job.config)
    stage_steps = math.ceil(config.steps / _STAGES)
    returns: list[float] = []
    last_stage = 1

    def on_log(event: Any) -> None:
        nonlocal last_stage
        if event.step > stage_steps:
            returns.extend(episode.total_reward for episode in event.episodes)
        if returns and last_stage < (stage := event.step // stage_steps) < _STAGES:
            if should_prune(stage, fmean(returns)):
                event.stop()
            last_stage = stage
            returns.clear()

    # Trials are compared at the same steps, even if they differ in their number of envs.
    lean = {"log.every": min(config.log.interval(config.steps, num_envs=1), stage_steps)}
    if config.target_return is None:
        lean["eval.every"] = 0
    lean_job = replace(job, config=dotted.updated(job.config, lean))
    return finish(lean_job, path, callbacks=[on_log])
