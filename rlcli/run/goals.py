"""Whether an env can have hindsight replay."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import torch

from rlcli.console import say
from rlcli.engine.rng import fork_rng
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.goals import GoalJudge
from rlcli.envs.maker import EnvMaker
from rlcli.envs.sync_envs import SyncEnvs
from rlcli.errors import RunError, UsageError
from rlcli.run.players import RandomPlayer
from rlcli.settings.schema import Config
from rlcli.spaces import ACHIEVED, DESIRED, Spaces

_PROBE_STEPS = 20


def settle_hindsight(config: Config, maker: EnvMaker, spaces: Spaces) -> Config:
    """`config`, with `algo.hindsight` as true or false."""
    if (wanted := config.algo.get("hindsight")) != "auto" and wanted is not True:
        return config
    shapes = {part.name: part.shape for part in spaces.observation_parts}
    has_goals = ACHIEVED in shapes and shapes[ACHIEVED] == shapes.get(DESIRED)
    obstacle: str | None = "its observation has no achieved_goal and desired_goal of one shape"
    if has_goals:
        obstacle = _obstacle(maker, spaces)
    if obstacle and wanted is True:
        raise UsageError(f"algo.hindsight=true cannot serve {maker.name}: {obstacle}.")
    if has_goals and wanted == "auto":
        verdict = f"off: {obstacle}" if obstacle else "on (algo.hindsight=false turns it off)"
        say(f"{maker.name} has goals. Hindsight replay is {verdict}.")
    return replace(config, algo=config.algo | {"hindsight": not obstacle})


def _obstacle(maker: EnvMaker, spaces: Spaces) -> str | None:
    if maker.is_batched or maker.settings.vectorizer in ("native", "envpool"):
        return "it needs single envs, with env.vectorizer=sync or async"
    if maker.settings.clip_reward or maker.settings.life_loss_ends:
        return "env.clip_reward and env.life_loss_ends would not apply to new goals"
    try:
        with fork_rng(torch.device("cpu"), 0), closing(SyncEnvs(maker, spaces, 1)) as envs:
            return _disagreement(envs)
    except EnvFaultError as fault:
        raise RunError(f"{maker.name}, in its first steps: {fault.problem}.") from None


def _disagreement(envs: SyncEnvs) -> str | None:
    """Play some steps. A wrapper, or a cost for actions, would set their rewards apart."""
    judge, player, rows = GoalJudge(envs, envs.spaces), RandomPlayer(envs.spaces), np.arange(1)
    envs.reset(rows, [0])
    for _ in range(_PROBE_STEPS):
        goal = envs.frames[DESIRED].copy()
        endings = envs.step(player.act(envs.frames, rows, True))
        try:
            reward = judge.reward(envs.frames[ACHIEVED], goal)
            judge.terminated(envs.frames[ACHIEVED], goal)
        except Exception as error:
            return f"it cannot judge two goals with an empty info ({error!r})"
        if reward is None:
            return "it has no compute_reward"
        if not np.allclose(reward, envs.reward, rtol=1e-3, atol=1e-5):
            return f"a step paid {envs.reward[0]:g} where compute_reward gives {reward[0]:g}"
        if endings:
            envs.reset(rows)
    return None
