"""A case in rlcli. The peers' venvs import this file too, so it imports rlcli only when called."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from cases import FRACTIONS, MEMORY_SIZE, WARMUP_STEPS, Case, Clock

FEATURES = {
    "LSTM": {"encoder.memory": "lstm", "encoder.memory_size": MEMORY_SIZE},
    "prioritised": {"algo.prioritized": True},
    "normalised": {"env.normalize_obs": True, "env.normalize_reward": True},
}


def settings(case: Case) -> dict[str, Any]:
    """Of a run without end."""
    algo: dict[str, Any] = {"hidden": list(case.hidden)}
    if case.algo != "a2c":
        algo["batch_size"] = case.batch_size
    if case.rollout_steps:
        algo |= {"rollout_steps": case.rollout_steps, "max_grad_norm": 0.5}  # as the peers clip
    else:
        algo |= {"warmup_steps": WARMUP_STEPS, "updates_per_step": 1 / case.num_envs}
    if case.algo == "ppo":
        algo["epochs"] = case.epochs
    if case.algo == "iqn":
        algo |= {"fractions": FRACTIONS, "target_fractions": FRACTIONS}
    return {
        "algo": case.algo,
        "env": case.env,
        "preset": "none",
        "steps": 10**9,
        "device": case.device,
        "env.num_envs": case.num_envs,
        "log.every": case.unit,
        "eval.every": 0,
        **{f"algo.{key}": value for key, value in algo.items()},
        **FEATURES.get(case.feature, {}),
    }


@contextmanager
def assembled(case: Case, **choices: Any) -> Iterator[Any]:
    """All the parts of a run, as they stand before its first step."""
    from rlcli.config.composer import Composer
    from rlcli.config.writing import from_python
    from rlcli.run.setup import make_plan, set_up

    job = Composer().job(from_python(choices, settings(case)))
    with set_up(make_plan(job.config)) as setup:
        yield setup


def run(case: Case, threads: int, clock: Clock, compiled: bool = True) -> None:
    import rlcli

    def tick(event: rlcli.LogEvent) -> None:
        agent = event.policy.agent
        batch_size = getattr(agent.settings, "batch_size", case.num_envs * case.rollout_steps)
        clock(event.step, int(event.metrics["train/updates"]), _parameters(agent), batch_size)

    with tempfile.TemporaryDirectory() as folder:
        rlcli.train(settings(case), threads=threads, compile=compiled, out=folder, callbacks=[tick])


@lru_cache(maxsize=1)  # since the clock is running
def _parameters(agent: Any) -> int:
    from rlcli.nets.cost import weight_count

    return weight_count(agent)
