"""Recording a policy's episodes as a dataset."""

from collections.abc import Generator, Mapping
from contextlib import closing
from itertools import count
from statistics import fmean
from typing import Any

import numpy as np
import torch

from rlcli import seeding
from rlcli.config.composer import Composer
from rlcli.config.stored import with_ids
from rlcli.config.writing import from_python
from rlcli.engine.device import computing
from rlcli.engine.rng import fork_rng
from rlcli.envs import spare
from rlcli.envs.batched_envs import BatchedEnvs
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.maker import EnvMaker
from rlcli.envs.sync_envs import SyncEnvs
from rlcli.envs.vector import NO_ROWS
from rlcli.errors import RunError, UsageError
from rlcli.paths import user_path
from rlcli.policy import Policy
from rlcli.run.evaluation import step_cap_of
from rlcli.run.load import load_agent
from rlcli.run.players import Player, PolicyPlayer, names_a_run, scripted_player
from rlcli.run.score import env_maker
from rlcli.settings import Auto, Count, NonNegativeInt, Section, dotted
from rlcli.settings.checking import parse
from rlcli.settings.schema import Config, EvalEnvSettings
from rlcli.spaces import Arrays
from rlcli.store import trust
from rlcli.store.dataset_writer import Trajectory, write_dataset
from rlcli.store.manager import find_checkpoint

_CPU = torch.device("cpu")


class RecordOptions(Section):
    out: str | None = None
    episodes: Count = 100
    seed: NonNegativeInt = 0
    checkpoint: str | NonNegativeInt = "latest"
    deterministic: bool = True
    max_steps: Count | Auto = "auto"
    env: EvalEnvSettings = EvalEnvSettings()
    trust: bool = False


def read_options(values: Mapping[str, Any]) -> RecordOptions:
    return parse(RecordOptions, dotted.updated({}, with_ids(dotted.flatten(values))))


@spare.reusing()
def record(policy: str, options: RecordOptions) -> dict[str, Any]:
    """`policy` is a run, `random` or `module:function`."""
    if not options.out:
        raise UsageError("Name the dataset's folder with out=DIR.")
    player, maker = _open(policy, options)
    path, returns, lengths = user_path(options.out), [], []

    def episodes() -> Generator[Trajectory, None, None]:
        kind = BatchedEnvs if maker.is_batched else SyncEnvs
        with closing(kind(maker, player.spaces, maker.size)) as envs:
            cap = step_cap_of(envs, maker, options.max_steps)
            for number in range(options.episodes):
                seed = seeding.derive(options.seed, "record", number)
                yield (episode := _play(envs, player, seed, cap, options.deterministic))
                returns.append(float(episode.rewards.sum()))
                lengths.append(len(episode.rewards))

    notes = {"algorithm_name": policy, "description": f"Episodes of {maker.name}."}
    globals_seed = seeding.derive(options.seed, "record globals")
    try:
        with fork_rng(_CPU, globals_seed), computing(_CPU, threads=1), closing(episodes()) as each:
            write_dataset(path, player.spaces, each, notes)
    except EnvFaultError as fault:
        raise RunError(f"{maker.name}, in episode {len(returns)}: {fault.problem}.") from None
    totals = {"episodes": len(returns), "steps": sum(lengths), "return_mean": fmean(returns)}
    return {"path": str(path), "env": maker.name} | totals


def _open(policy: str, options: RecordOptions) -> tuple[Player, EnvMaker]:
    if names_a_run(policy):
        checkpoint = find_checkpoint(policy, options.checkpoint, options.trust)
        trust.require(stored := checkpoint.policy["config"], checkpoint.path, options.trust)
        player = PolicyPlayer(policy, Policy(load_agent(checkpoint, options.trust)))
        maker = env_maker(parse(Config, stored), options.env)
        player.spaces.require_fit(maker.spaces(1), maker.name)
        return player, maker
    if not options.env.id:
        raise UsageError(f"Name the env that {policy} is to play, with env=NAME.")
    defaults = Composer().job(from_python({"env.id": options.env.id, "preset": "none"})).config
    maker = env_maker(parse(Config, defaults), options.env)
    return scripted_player(policy, maker.spaces(1), "POLICY"), maker


def _play(
    envs: SyncEnvs | BatchedEnvs, player: Player, seed: int, step_cap: int, deterministic: bool
) -> Trajectory:
    """One episode of the first env. A batched simulator of a fixed size has others too."""
    actions: list[Arrays] = []
    rewards: list[float] = []
    rows, frames = np.arange(envs.count), []
    envs.reset(rows, [seed])
    for row in rows.tolist():
        player.begin(row, seed)
    envs.check()
    frames.append(_first_row(envs.frames))
    for length in count(1):
        action = player.act(envs.frames, rows, deterministic)
        ended = endings.rows if (endings := envs.step(action)) else NO_ROWS
        envs.check(ended)
        if envs.skipped is not None and envs.skipped[0]:  # a time limit, with no last observation
            return Trajectory(_stacked(frames), _stacked(actions), np.array(rewards), False, seed)
        frames.append(_first_row(envs.frames))
        actions.append(_first_row(action))
        rewards.append(envs.reward[0])
        if 0 in ended or length == step_cap:
            break
        if len(ended):
            envs.reset(ended)
    terminated = bool(envs.terminated[0])
    return Trajectory(_stacked(frames), _stacked(actions), np.array(rewards), terminated, seed)


def _first_row(arrays: Arrays) -> Arrays:
    return {name: array[0].copy() for name, array in arrays.items()}


def _stacked(rows: list[Arrays]) -> Arrays:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}
