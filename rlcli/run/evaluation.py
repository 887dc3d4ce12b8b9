"""Evaluating an agent, in envs that training never sees."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rlcli import seeding
from rlcli.algos import Agent
from rlcli.console import say
from rlcli.engine.rng import fork_rng
from rlcli.envs.async_envs import AsyncEnvs, Workers
from rlcli.envs.builtin import ATARI_MAX_STEPS
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.maker import EnvMaker
from rlcli.envs.sync_envs import SyncEnvs
from rlcli.errors import RunError, UsageError
from rlcli.loop.episodes import Episode, summarize
from rlcli.run.play import EvalEnvs, Watcher, play
from rlcli.run.video import Clip as Clip
from rlcli.run.video import record_clip
from rlcli.settings.schema import EvalSettings
from rlcli.spaces import Spaces

_STEP_CAP = 10_000  # for envs with no time limit
_BUILTIN_ENVS_AT_ONCE = 16
# How long a worker may take to import an env, and to open it.
IMPORT_SECONDS, OPEN_SECONDS = 60.0, 10.0
_SLOWDOWN = 10  # on top of that, each copy may take this many times as long as the first did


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
    """Evaluates a run's agent. `on_step` is called often, and may raise to stop an evaluation.

    Copies of a user's env may share a simulator, so while training's are open, evaluation's run in
    worker processes. The policy stays in this one.
    """

    def __init__(self, agent: Agent, maker: EnvMaker, settings: EvalSettings, seed: int) -> None:
        self._agent, self._maker, self._settings, self._seed = agent, maker, settings, seed
        count = settings.num_envs
        if count == "auto":  # a user's env may be costly, or allow only so many copies
            count = _BUILTIN_ENVS_AT_ONCE if maker.is_builtin else maker.settings.num_envs
        self._count = min(count, settings.episodes)
        # Copies that train in separate processes may need that here too.
        is_async = maker.settings.vectorizer == "async" and not maker.is_builtin
        self._processes = self._count if is_async else 1
        self._workers: Workers | None = None
        self._has_second_copy: bool | None = None  # not known until it is tried
        if settings.every and maker.runs_users_code:
            with suppress(UsageError):  # `during_training` reports it
                self._started_workers()  # now, so that they import the env before any edit to it

    def during_training(self, on_step: Callable[[], None]) -> Evaluation | None:
        """Evaluate beside the training envs, or return None if the env allows no second copy."""
        if not self._maker.runs_users_code:
            return self._evaluate(on_step, None)
        if self._has_second_copy is None:
            self._has_second_copy = self._try_second_copy(on_step)
        return self._evaluate(on_step, self._started_workers()) if self._has_second_copy else None

    def after_training(self, on_step: Callable[[], None], **env_kwargs: Any) -> Evaluation:
        """Evaluate once the training envs are closed."""
        if self._processes > 1:
            return self._evaluate(on_step, self._started_workers(), **env_kwargs)
        self.close()
        return self._evaluate(on_step, None, **env_kwargs)

    def film(self, watch: Watcher, workers: Workers | None = None) -> None:
        """Play the first episode in an env of its own, so that drawing cannot touch a score."""
        self._play(replace(self._settings, episodes=1), watch, workers, render_mode="rgb_array")

    def close(self) -> None:
        if self._workers:
            self._workers.close()
            self._workers = None

    def _started_workers(self) -> Workers:
        self._workers = self._workers or Workers(self._maker, self._processes)
        return self._workers

    def _try_second_copy(self, on_step: Callable[[], None]) -> bool:
        """Make, reset and step the envs once. One that waits for training's lock times out."""

        def wait(seconds: float, start: float) -> None:
            on_step()
            if time.monotonic() > start + seconds:
                raise TimeoutError(f"it did not start within {seconds:.0f} s")

        allowance = _SLOWDOWN * self._count * self._maker.probe_seconds
        try:
            workers = self._started_workers()
            workers.on_wait = partial(wait, IMPORT_SECONDS, time.monotonic())
            workers.wait_for_imports()
            workers.on_wait = partial(wait, OPEN_SECONDS + allowance, time.monotonic())
            one_step = replace(self._settings, episodes=self._count, max_steps=1)
            self._play(one_step, lambda envs: None, workers)
        except Exception as error:
            self.close()
            say(
                f"{self._maker.name} is evaluated only after training, since a second copy cannot "
                f"run in another process: {str(error).splitlines()[-1]}"
            )
            return False
        return True

    def _evaluate(
        self, on_step: Callable[[], None], workers: Workers | None, **env_kwargs: Any
    ) -> Evaluation:
        if workers:
            workers.on_wait = on_step
        evaluation = self._play(self._settings, lambda envs: on_step(), workers, **env_kwargs)
        if not self._settings.video:
            return evaluation
        return replace(evaluation, clip=record_clip(partial(self.film, workers=workers), on_step))

    def _play(
        self, settings: EvalSettings, watch: Watcher, workers: Workers | None, **env_kwargs: Any
    ) -> Evaluation:
        agent, maker, count = self._agent, self._maker, min(self._count, settings.episodes)
        seeds = [seeding.derive(self._seed, "eval globals", number) for number in range(count)]
        with fork_rng(agent.device, seeds[0]), agent.inferring(), ExitStack() as stack:
            envs: EvalEnvs
            if workers:
                stack.callback(self.close)  # after an error, answers may be left unread
                envs = AsyncEnvs(workers, agent.blueprint.spaces, count, seeds, **env_kwargs)
            else:
                envs = SyncEnvs(maker, agent.blueprint.spaces, count, **env_kwargs)
                stack.callback(envs.close)
            cap = settings.max_steps
            if cap == "auto":
                usual = ATARI_MAX_STEPS if maker.family == "Atari" else _STEP_CAP
                cap = envs.time_limit(0) or usual
            try:
                episodes, cut_short = play(agent, envs, settings, self._seed, cap, watch)
            except EnvFaultError as fault:
                raise RunError(f"{maker.name}, in evaluation: {fault.problem}.") from None
            if isinstance(envs, AsyncEnvs):
                envs.close_envs()
                stack.pop_all()
        return Evaluation(episodes, cut_short, cap)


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
