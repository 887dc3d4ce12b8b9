"""Playing whole episodes with a policy."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlcli import seeding
from rlcli.algos import Agent
from rlcli.engine.rng import fork_rng
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.local import LocalEnvs
from rlcli.envs.maker import Env, EnvMaker
from rlcli.envs.stock import ATARI_MAX_STEPS
from rlcli.errors import RunError, UsageError
from rlcli.loop.episodes import Episode, summarize
from rlcli.policy import Policy
from rlcli.settings.schema import EvalSettings
from rlcli.spaces import Spaces

_STEP_CAP = 10_000  # for envs with no time limit
_STOCK_ENVS_AT_ONCE = 16


class Clip(NamedTuple):
    gif: bytes
    width: int
    height: int


@dataclass(frozen=True)
class Evaluation:
    episodes: list[Episode]
    cut_short: int  # how many of them the step cap ended
    step_cap: int
    clip: Clip | None = None  # if eval.video is on

    @property
    def returns(self) -> list[float]:
        return [episode.total_reward for episode in self.episodes]

    @property
    def return_mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def info(self) -> dict[str, float]:
        means = summarize(self.episodes, "")
        return {name: mean for name, mean in means.items() if name not in ("return", "length")}

    @property
    def caveat(self) -> str:
        if not self.cut_short:
            return ""
        share = f"{self.cut_short} of {len(self.episodes)} episodes"
        return f"{share} were cut short at {self.step_cap:,} steps."


class Evaluator:
    """Evaluates a run's agent. `on_step` is called often, and may raise to stop an evaluation."""

    def __init__(self, agent: Agent, maker: EnvMaker, settings: EvalSettings, seed: int) -> None:
        self._players = agent, maker, settings, seed

    def during_training(self, on_step: Callable[[], None]) -> Evaluation | None:
        """Evaluate beside the training envs, or return None if the env allows no second copy."""
        return self.after_training(on_step)

    def after_training(self, on_step: Callable[[], None]) -> Evaluation:
        """Evaluate once the training envs are closed."""
        from rlcli.run.video import clip

        evaluation = evaluate(*self._players, lambda _: on_step())
        if self._players[2].video:
            return replace(evaluation, clip=clip(*self._players, on_step))
        return evaluation

    def close(self) -> None:
        pass


def evaluate(
    agent: Agent,
    maker: EnvMaker,
    settings: EvalSettings,
    seed: int,
    on_step: Callable[[LocalEnvs], None] = lambda envs: None,
    **env_kwargs: Any,
) -> Evaluation:
    """Episode number i always has the same seed, and every episode that starts is played out.

    So the result does not depend on how many envs play, and short episodes are not favoured.
    """
    width = settings.num_envs
    if width == "auto":  # anyone else's env may be costly, or allow only so many copies
        width = _STOCK_ENVS_AT_ONCE if maker.is_stock else maker.settings.num_envs
    spaces, count = agent.blueprint.spaces, min(width, settings.episodes)
    with (
        fork_rng(agent.device, seeding.derive(seed, "eval globals")),
        agent.inferring(),
        closing(LocalEnvs(maker, spaces, count, **env_kwargs)) as envs,
    ):
        cap = _step_cap(maker, envs.envs[0]) if settings.max_steps == "auto" else settings.max_steps
        try:
            return _play(Policy(agent), envs, settings, seed, cap, on_step)
        except EnvFaultError as fault:
            raise RunError(f"{maker.name}, in evaluation: {fault.problem}.") from None


def _play(
    policy: Policy,
    envs: LocalEnvs,
    settings: EvalSettings,
    seed: int,
    cap: int,
    on_step: Callable[[LocalEnvs], None],
) -> Evaluation:
    waiting = iter(range(settings.episodes))
    playing: dict[int, int] = {}  # the number of the episode that each env is in
    finished: dict[int, Episode] = {}
    returns, lengths, cut_short = np.zeros(envs.count), np.zeros(envs.count, np.int64), 0

    def start(index: int) -> None:
        if (number := next(waiting, None)) is not None:
            envs.reset([index], [seeding.derive(seed, "eval", number)])
            policy.reset([index])
            playing[index], returns[index], lengths[index] = number, 0, 0

    for index in range(envs.count):
        start(index)
    envs.check()
    while playing:
        envs.active = list(playing)
        on_step(envs)
        endings = envs.step(policy.act_on_frames(envs.frames, settings.deterministic))
        returns += envs.reward
        lengths += 1
        for index in envs.active:
            if index in endings or lengths[index] >= cap:
                cut_short += index not in endings
                info = envs.info_values(index)
                episode = Episode(float(returns[index]), int(lengths[index]), info)
                finished[playing.pop(index)] = episode
                start(index)
        envs.check(ended=set(range(envs.count)) - playing.keys())
    on_step(envs)  # which now show their last observations
    return Evaluation([finished[number] for number in sorted(finished)], cut_short, cap)


def _step_cap(maker: EnvMaker, env: Env) -> int:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return int(env._max_episode_steps)
        env = env.env
    return ATARI_MAX_STEPS if maker.family == "Atari" else _STEP_CAP


def require_fit(spaces: Spaces, maker: EnvMaker) -> None:
    """Refuse an env that a policy for `spaces` cannot play."""
    other = maker.spaces()
    ours, theirs = (
        [(p.name, p.shape, p.options) for p in s.observation_parts] for s in (spaces, other)
    )
    if ours != theirs or spaces.action != other.action or spaces.masked != other.masked:
        raise UsageError(
            f"The policy does not fit {maker.name}. It was made for {_describe(spaces)}; "
            f"the env has {_describe(other)}."
        )


def _describe(spaces: Spaces) -> str:
    shapes = ", ".join(f"{part.name} {list(part.shape)}" for part in spaces.observation_parts)
    return f"{shapes} and {'masked ' if spaces.masked else ''}actions {spaces.action}"
