"""Evaluating an agent, in envs that training never sees."""

import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from typing import Any

import numpy as np

from rlcli import seeding
from rlcli.algos import Agent
from rlcli.console import say
from rlcli.engine import rng
from rlcli.envs.async_envs import AsyncEnvs, Workers
from rlcli.envs.batched_envs import BatchedEnvs
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.maker import EnvMaker
from rlcli.envs.sync_envs import SyncEnvs
from rlcli.envs.wrappers import picture, time_limit
from rlcli.errors import RunError, UsageError
from rlcli.loop.episodes import Episodes, summarize
from rlcli.loop.logger import Callback
from rlcli.policy import Policy
from rlcli.run import video
from rlcli.run.players import Player, PolicyPlayer
from rlcli.settings import Auto
from rlcli.settings.schema import EvalSettings
from rlcli.spaces import Spaces

_STEP_CAP, _ATARI_STEP_CAP = 10_000, 27_000  # for envs with no time limit
_BUILTIN_ENVS_AT_ONCE, _TENSOR_ENVS_AT_ONCE = 16, 4096
_USUAL_FPS = 30  # for envs that state none
# How long a worker may take to import an env, and to open it.
IMPORT_SECONDS, OPEN_SECONDS = 60.0, 10.0
_SLOWDOWN = 10  # on top of that, each copy may take this many times as long as the first did

OpenEnvs = SyncEnvs | AsyncEnvs | BatchedEnvs


@dataclass(frozen=True)
class Evaluation:
    episodes: Episodes
    cut_short: int  # how many of them the step cap ended
    step_cap: int
    clip: video.Clip | None  # if eval.video is on
    baseline_returns: list[float] | None = None  # of the same episodes

    @property
    def returns(self) -> list[float]:
        return list(self.episodes.returns.tolist())

    @property
    def return_mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def info(self) -> dict[str, float]:
        means = summarize(self.episodes, "")
        return {name: mean for name, mean in means.items() if name not in ("return", "length")}

    @property
    def caveat(self) -> str:
        share = f"{self.cut_short} of {len(self.episodes)} episodes"
        return f"{share} were cut short at {self.step_cap:,} steps." if self.cut_short else ""


class Evaluator:
    """Evaluates a run's agent. `on_step` is called often, and may raise to stop the run.

    Copies of a user's env may share a simulator, so while training's are open, evaluation's run in
    worker processes. The policy stays in this one.
    """

    def __init__(
        self,
        agent: Agent,
        maker: EnvMaker,
        settings: EvalSettings,
        seed: int,
        baseline: Player | None = None,
    ) -> None:
        self._baseline = baseline
        self._baseline_returns: list[float] | None = None  # the episodes never change
        self._agent, self._maker, self._settings, self._seed = agent, maker, settings, seed
        self._count = _envs_at_once(maker, settings)
        # Copies that train in separate processes may need that here too.
        is_async = maker.settings.vectorizer == "async" and not maker.is_builtin
        self._processes = self._count if is_async and not maker.is_batched else 1
        self._workers: Workers | None = None  # where envs are opened, if not in this process
        self._on_step: Callable[[], None] = lambda: None
        self._has_second_copy = None if maker.may_share_state else True  # None until it is tried
        if settings.every and maker.may_share_state:
            with suppress(UsageError):  # `during_training` reports it
                self._start_workers()  # now, so that they import the env before any edit to it

    def following(self, callbacks: list[Callback]) -> list[Callback]:
        """`callbacks`, wrapped so that what they change in the env's modules reaches workers."""
        if self._workers is None and self._processes == 1:
            return callbacks
        return [self._maker.script_state.watching()(callback) for callback in callbacks]

    def during_training(self, on_step: Callable[[], None]) -> Evaluation | None:
        """Evaluate beside the training envs, or return None if the env allows no second copy."""
        self._on_step = on_step
        if self._has_second_copy is None:
            self._has_second_copy = self._try_second_copy()
        return self._evaluate() if self._has_second_copy else None

    def after_training(self, on_step: Callable[[], None], **env_kwargs: Any) -> Evaluation:
        """Evaluate once the training envs are closed."""
        self._on_step = on_step
        if self._maker.is_batched and self._maker.may_share_state:
            # It may not start twice in one process, so a worker's copy plays, or else the spare.
            if self._workers and (evaluation := self.during_training(on_step)):
                return evaluation
            if self._settings.num_envs == "auto":
                self._count = self._maker.size
        if self._processes > 1:
            self._start_workers()
        else:
            self.close()
        return self._evaluate(**env_kwargs)

    @contextmanager
    def render(self, max_fps: float) -> Iterator[tuple[Iterator[np.ndarray], float]]:
        """The first episode's frames and their rate. Its env is its own, so no score changes."""
        count = 1 if self._maker.is_resizable else self._maker.size
        with self._opened(count, render_mode="rgb_array") as envs:
            fps = envs.apply(0, attrgetter("metadata")).get("render_fps") or _USUAL_FPS
            stride = math.ceil(fps / max_fps)
            steps = islice(self._play(envs, 1, self._step_cap(envs)), 0, None, stride)
            yield (envs.apply(0, picture) for _ in steps), fps / stride

    def close(self) -> None:
        if self._workers:
            self._workers.close()
            self._workers = None

    def _start_workers(self) -> Workers:
        self._workers = self._workers or Workers(self._maker, self._processes)
        return self._workers

    def _try_second_copy(self) -> bool:
        """Make, reset and step the envs once. One that waits for training's lock times out."""

        def wait(seconds: float, start: float) -> None:
            self._on_step()
            if time.monotonic() > start + seconds:
                raise TimeoutError(f"it did not start within {seconds:.0f} s")

        copies = 1 if self._maker.is_batched else self._count
        allowance = _SLOWDOWN * copies * self._maker.probe_seconds
        try:
            workers = self._start_workers()
            workers.on_wait = partial(wait, IMPORT_SECONDS, time.monotonic())
            workers.wait_for_imports()
            workers.on_wait = partial(wait, OPEN_SECONDS + allowance, time.monotonic())
            with self._opened(self._count) as envs:
                list(self._play(envs, self._count, step_cap=1))
        except Exception as error:
            self.close()
            say(
                f"{self._maker.name} is evaluated only after training, since a second copy cannot "
                f"run in another process: {str(error).splitlines()[-1]}"
            )
            return False
        return True

    def _evaluate(self, **env_kwargs: Any) -> Evaluation:
        if self._workers:
            self._workers.on_wait = self._on_step
        if self._baseline and self._baseline_returns is None:
            with self._opened(self._count) as envs:
                steps = self._play(
                    envs, self._settings.episodes, self._step_cap(envs), self._baseline
                )
                self._baseline_returns = [float(x[1]) for x in sorted(chain.from_iterable(steps))]
        with self._opened(self._count, **env_kwargs) as envs:
            cap = self._step_cap(envs)
            played = chain.from_iterable(self._play(envs, self._settings.episodes, cap))
            _, *columns, cut_short = zip(*sorted(played), strict=True)
        episodes = Episodes(self._maker.settings.info_keys)
        episodes.add(*map(np.array, columns))
        clip = video.record_clip(self.render) if self._settings.video else None
        return Evaluation(episodes, sum(cut_short), cap, clip, self._baseline_returns)

    @contextmanager
    def _opened(self, count: int, **env_kwargs: Any) -> Iterator[OpenEnvs]:
        agent, spaces = self._agent, self._agent.blueprint.spaces
        seeds = [seeding.derive(self._seed, "eval globals", n) for n in range(self._processes)]
        kind = BatchedEnvs if self._maker.is_batched else SyncEnvs
        try:
            with rng.fork_rng(agent.device, seeds[0]), agent.inferring():
                if self._workers:
                    yield (remote := AsyncEnvs(self._workers, spaces, count, seeds, **env_kwargs))
                    remote.close_envs()  # after an error, `close` does it
                else:
                    with closing(kind(self._maker, spaces, count, **env_kwargs)) as envs:
                        yield envs
        except EnvFaultError as fault:
            raise RunError(f"{self._maker.name}, in evaluation: {fault.problem}.") from None

    def _step_cap(self, envs: OpenEnvs) -> int:
        return step_cap_of(envs, self._maker, self._settings.max_steps)

    def _play(
        self, envs: OpenEnvs, episodes: int, step_cap: int, player: Player | None = None
    ) -> Iterator[list[tuple[int, float, int, Any, bool]]]:
        """At each observation, yield the episodes just over: number, results, and if cut short.

        Episode i always has the same seed, and env i % count plays it to its end. So the result
        does not depend on how many alike envs play, and favours neither short episodes nor envs.
        A batched simulator plays in rounds, each from the seed of its first episode.
        """
        player = player or PolicyPlayer("policy", Policy(self._agent))
        device, count = self._agent.device, envs.count
        numbers = np.arange(count)  # of the episode that each env is in, or plays next
        playing = np.zeros(count, bool)
        returns, lengths = np.zeros(count), np.zeros(count, np.int64)
        info = np.zeros((count, len(self._maker.settings.info_keys)))
        action_seeds = random.Random(seeding.derive(self._seed, "eval actions"))

        def start() -> None:
            if len(rows := np.flatnonzero(~playing & (numbers < episodes))):
                seeds = [seeding.derive(self._seed, "eval", n) for n in numbers[rows].tolist()]
                envs.reset(rows, seeds)
                for row, seed in zip(rows.tolist(), seeds, strict=True):
                    player.begin(row, seed)
                playing[rows], returns[rows], lengths[rows] = True, 0, 0
                envs.check(ended=np.flatnonzero(~playing))

        start()
        yield []
        while len(rows := playing.nonzero()[0]):
            self._on_step()
            moving = np.arange(count) if envs.is_batched else rows
            if self._settings.deterministic:
                actions = player.act(envs.frames, moving, True)
            else:  # with seeds of their own, since envs may draw from torch's generator, or seed it
                theirs = rng.get_torch_state(device)
                rng.seed_torch(device, action_seeds.getrandbits(32))
                actions = player.act(envs.frames, moving, False)
                rng.set_torch_state(device, theirs)
            ended = ~playing
            if endings := envs.step(actions, rows):
                ended[endings.rows], info[endings.rows] = True, endings.info
            envs.check(ended.nonzero()[0])
            returns += envs.reward
            lengths += 1
            finished = []
            for row in (playing & (ended | (lengths >= step_cap))).nonzero()[0].tolist():
                values = info[row].copy() if ended[row] else envs.info_values(row)
                number, total, length = int(numbers[row]), float(returns[row]), int(lengths[row])
                finished.append((number, total, length, values, not ended[row]))
                playing[row], numbers[row] = False, numbers[row] + count
            if endings and envs.is_batched:  # its envs all go on, whether they count or not
                envs.reset(endings.rows)
            if finished and not (envs.is_batched and playing.any()):
                start()
            yield finished


def step_cap_of(envs: OpenEnvs, maker: EnvMaker, max_steps: int | Auto) -> int:
    if max_steps != "auto":
        return max_steps
    usual = _ATARI_STEP_CAP if maker.family == "Atari" else _STEP_CAP
    return envs.apply(0, time_limit) or maker.settings.max_episode_steps or usual


def _envs_at_once(maker: EnvMaker, settings: EvalSettings) -> int:
    if maker.is_batched and not maker.is_resizable:
        return maker.size
    count = settings.num_envs
    if count == "auto":  # a user's env may be costly, or allow only so many copies
        count = _BUILTIN_ENVS_AT_ONCE if maker.is_builtin else maker.settings.num_envs
        count = _TENSOR_ENVS_AT_ONCE if maker.is_traceable else count
    return min(count, settings.episodes)


def require_fit(spaces: Spaces, maker: EnvMaker, settings: EvalSettings) -> None:
    """Refuse an env that a policy for `spaces` cannot play."""
    spaces.require_fit(maker.spaces(_envs_at_once(maker, settings)), maker.name)
