"""Scoring a checkpoint on fresh episodes."""

import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rlcli import machine, seeding
from rlcli.engine.device import computing
from rlcli.envs import spare
from rlcli.envs.maker import EnvFactory, EnvMaker, name_of
from rlcli.errors import UsageError
from rlcli.run import evaluation, video
from rlcli.run.auto import choose_device
from rlcli.run.baseline import compare, confidence_interval, open_baseline
from rlcli.run.load import load_agent
from rlcli.settings import Auto, Count, NonNegativeInt, PositiveFraction, Section, dotted
from rlcli.settings.checking import parse
from rlcli.settings.schema import Config, EvalEnvSettings
from rlcli.store import trust
from rlcli.store.checkpoint import Checkpoint
from rlcli.store.manager import find_checkpoint
from rlcli.store.outputs import home_of, output_path, write_output


class EvalOptions(Section):
    """What is left as None is as it was in training."""

    episodes: Count | None = None
    seed: NonNegativeInt = 0
    checkpoint: str | NonNegativeInt = "latest"
    deterministic: bool = True
    num_envs: Count | Auto | None = None
    max_steps: Count | Auto | None = None
    cvar: PositiveFraction | None = None
    baseline: str | None = None  # none, whatever training had
    env: EvalEnvSettings = EvalEnvSettings()
    video: bool = False
    out: str | None = None
    render: Literal["human"] | None = None
    device: str | NonNegativeInt = "cpu"
    trust: bool = False

    def __post_init__(self) -> None:
        if self.out is not None:
            if not self.video:
                raise UsageError("out= names the video, so it needs video=true.")
            output_path(self.out, ".mp4")
        if self.render and self.num_envs not in (None, "auto", 1):
            raise UsageError("render=human shows one episode at a time. Leave num_envs out.")


def read_options(values: Mapping[str, Any]) -> EvalOptions:
    """From dotted settings. Those that training also has may be spelled as they are there."""
    spellings = {"env": "env.id", "algo.cvar": "cvar", "env.num_envs": "num_envs"}
    flat = {key.removeprefix("eval."): value for key, value in dotted.flatten(values).items()}
    return parse(EvalOptions, dotted.updated({}, {spellings.get(k, k): v for k, v in flat.items()}))


@spare.reusing()
def evaluate(path: Path, options: EvalOptions, factory: EnvFactory | None = None) -> dict[str, Any]:
    checkpoint = find_checkpoint(path, options.checkpoint, options.trust)
    stored = checkpoint.policy["config"]
    trust.require(stored, checkpoint.path, options.trust)
    changes = _changes(options, checkpoint)
    config = parse(Config, dotted.updated(stored, changes))
    agent = load_agent(checkpoint, options.trust, changes)
    maker = env_maker(config, options.env, factory)
    evaluation.require_fit(agent.blueprint.spaces, maker, config.eval)
    baseline = None
    if options.baseline:
        baseline = open_baseline(options.baseline, agent.blueprint.spaces, maker, options.trust)
    if options.render:
        video.require_window(maker, "render=human")
    if options.video:
        video.require_frames(maker, "video=true")

    device = choose_device(config.device, work=0)
    threads = min(int(config.threads), machine.cores())
    # Not the episodes that training evaluated on, which chose the best checkpoint.
    seed = seeding.derive(options.seed, "rlcli eval")
    shown: dict[str, Any] = {"render_mode": options.render} if options.render else {}
    video_path = _video_path(checkpoint, maker, options) if options.video else None
    settings = replace(config.eval, every=0, video=False)
    evaluator = evaluation.Evaluator(agent, maker, settings, seed, baseline)
    with computing(device, threads), closing(evaluator):
        agent.to(device)
        if video_path:
            write_output(video_path, video.record_mp4(evaluator.render))
        played = evaluator.after_training(lambda: None, **shown)
    returns, paired = played.returns, {}
    if baseline and (theirs := played.baseline_returns):
        paired = compare(baseline.name, returns, theirs) | {"baseline_returns": theirs}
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
        "video": video_path and str(video_path),
    } | paired


def _changes(options: EvalOptions, checkpoint: Checkpoint) -> dict[str, Any]:
    """The options, as dotted settings of the stored config."""
    algo = checkpoint.policy["config"]["algo"]
    if options.cvar is not None and "cvar" not in algo:
        raise UsageError(f"cvar applies to iqn, and {checkpoint.path} comes from {algo['name']}.")
    chosen = {
        "eval.episodes": options.episodes,
        "eval.deterministic": options.deterministic,
        "eval.num_envs": 1 if options.render else options.num_envs,
        "eval.max_steps": options.max_steps,
        "algo.cvar": options.cvar,
        "device": options.device,
    }
    return {key: value for key, value in chosen.items() if value is not None}


def env_maker(
    config: Config, chosen: EvalEnvSettings, factory: EnvFactory | None = None
) -> EnvMaker:
    """What is `chosen` beats training's evaluation env, which beats its training env."""
    settings = chosen.over(config.eval.env.over(config.env))
    is_stored = chosen.id is None and chosen.wrappers is None
    if factory is None or (config.eval.env.id and name_of(factory) == config.env.id):
        return EnvMaker(settings, stored=is_stored)
    return EnvMaker(replace(settings, id=name_of(factory)), factory, is_stored)


def _video_path(checkpoint: Checkpoint, maker: EnvMaker, options: EvalOptions) -> Path:
    if options.out:
        return output_path(options.out, ".mp4")
    env = re.sub(r"[^\w.-]+", "-", maker.name).strip("-")
    name = f"{env}_step{checkpoint.policy['step']:d}_seed{options.seed}.mp4"
    return home_of(checkpoint.path) / "videos" / name
