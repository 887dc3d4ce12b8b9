"""Scoring a checkpoint on fresh episodes."""

import math
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from rlcli import seeding
from rlcli.commands.load import load_agent
from rlcli.config import dotted
from rlcli.engine.device import choose_device, computing
from rlcli.envs.maker import EnvFactory, EnvMaker
from rlcli.errors import UsageError
from rlcli.loop import evaluation
from rlcli.schema import Config, EvalEnvSettings
from rlcli.settings import Auto, Count, PositiveShare, Section, Whole, parse
from rlcli.store import trust
from rlcli.store.shelf import find_checkpoint


class EvalOptions(Section):
    """What is left as None is as it was in training."""

    episodes: Count | None = None
    seed: Whole = 0
    checkpoint: str | Whole = "latest"
    deterministic: bool = True
    num_envs: Count | Auto | None = None
    max_steps: Count | Auto | None = None
    cvar: PositiveShare | None = None
    env: EvalEnvSettings = EvalEnvSettings()
    device: str | Whole = "cpu"
    trust: bool = False


def read_options(values: Mapping[str, Any]) -> EvalOptions:
    """From dotted settings. Those that training also has may be spelled as they are there."""
    spellings = {"env": "env.id", "algo.cvar": "cvar", "env.num_envs": "num_envs"}
    flat = {spellings.get(k, k.removeprefix("eval.")): v for k, v in dotted.flatten(values).items()}
    return parse(EvalOptions, dotted.updated({}, flat))


def evaluate(path: Path, options: EvalOptions, factory: EnvFactory | None = None) -> dict[str, Any]:
    checkpoint = find_checkpoint(path, options.checkpoint)
    stored = checkpoint.policy["config"]
    trust.require(stored, checkpoint.path, options.trust)
    if options.cvar is not None and "cvar" not in stored["algo"]:
        raise UsageError(
            f"cvar applies to iqn, and {path} was trained with {stored['algo']['name']}."
        )
    chosen = {
        "eval.episodes": options.episodes,
        "eval.deterministic": options.deterministic,
        "eval.num_envs": options.num_envs,
        "eval.max_steps": options.max_steps,
        "algo.cvar": options.cvar,
        "device": options.device,
    }
    changes = {key: value for key, value in chosen.items() if value is not None}
    config = parse(Config, dotted.updated(stored, changes))
    agent = load_agent(checkpoint, options.trust, changes)
    maker = EnvMaker(options.env.over(config.eval.env.over(config.env)), factory)
    evaluation.require_fit(agent.blueprint.spaces, maker)

    device = choose_device(config.device, work=0)
    threads = int(config.threads) if agent.observe.images else 1
    with computing(device, threads):
        # Not the episodes that training evaluated on, which chose the best checkpoint.
        played = evaluation.evaluate(
            agent.to(device), maker, config.eval, seeding.derive(options.seed, "rlcli eval")
        )
    returns = played.returns
    return {
        "checkpoint": str(checkpoint.path),
        "step": checkpoint.policy["step"],
        "env": maker.name,
        "return_mean": played.return_mean,
        "return_std": float(np.std(returns)),
        "return_ci95": confidence_interval(returns),
        "returns": returns,
        "lengths": [episode.length for episode in played.episodes],
        "cut_short": played.cut_short,
        "step_cap": played.step_cap,
        "info": played.info,
    }


def confidence_interval(values: list[float]) -> list[float] | None:
    """Student's 95% interval for the mean. One value gives none."""
    if len(values) < 2:
        return None
    from scipy.special import stdtrit

    reach = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return [fmean(values) - reach, fmean(values) + reach]
