"""Envs stepped one after another in this process."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import repeat
from typing import Any

import gymnasium as gym
import numpy as np

from rlcli import seeding
from rlcli.envs import restore
from rlcli.envs.diagnosis import catching_exit, exited, wrong_api
from rlcli.envs.frames import EnvFaultError, FrameWriter, each_action, mask_source, number
from rlcli.envs.maker import Env, EnvMaker
from rlcli.envs.vector import Endings, Envs
from rlcli.spaces import Arrays, Rows, Spaces

_FLAGS = bool, np.bool_


class SyncEnvs(Envs):
    def __init__(self, maker: EnvMaker, spaces: Spaces, count: int, **env_kwargs: Any) -> None:
        super().__init__(spaces, count)
        self.settings = maker.settings
        with ExitStack() as stack:
            self.envs = [stack.enter_context(maker.opened(**env_kwargs)) for _ in range(count)]
            self._open = stack.pop_all()
        self._write = FrameWriter(spaces, self.frames)
        self._masks: list[Callable[[Any], Any] | None] = [None] * count
        self._infos: list[Mapping[str, Any]] = [{}] * count
        self._reads_info = spaces.masked or self.settings.life_loss_ends
        wanted = self.settings.restore
        self._restore = restore.choose_method(self.envs[0]) if wanted == "auto" else wanted
        self._log = restore.ActionLog(self.envs, spaces) if self._restore == "replay" else None

    @catching_exit
    def reset(self, rows: Rows, seeds: Sequence[int] | None = None) -> None:
        for index, seed in zip(np.asarray(rows).tolist(), seeds or repeat(None), strict=False):
            if seed is not None:
                _seed_generator_and_spaces(self.envs[index], seed)
            if self._log:
                self._log.before_reset(index, seed)
            obs, info = self.envs[index].reset(seed=seed)
            if self.spaces.masked:
                self._masks[index] = mask_source(self.envs[index], info)
            self._write.observation(index, obs)
            self._read(index, info, ended=False)

    def step(self, actions: Arrays, rows: Rows | None = None) -> Endings | None:
        """Step all envs, or those in `rows`."""
        if self._log:
            self._log.before_step(actions)
        envs, each, write = self.envs, each_action(self.spaces, actions), self._write.observation
        endings: dict[int, list[float]] = {}
        for index in range(self.count) if rows is None else np.asarray(rows).tolist():
            try:
                obs, reward, terminated, truncated, info = envs[index].step(each[index])
            except ValueError as error:
                if "(expected 5, got 4)" in str(error):
                    raise wrong_api(self.settings.id, "step returns four values") from error
                raise
            except SystemExit as stop:  # here, since a decorator's call would show in the speed
                raise exited(self.settings.id, stop) from stop
            if type(terminated) not in _FLAGS or type(truncated) not in _FLAGS:  # [False] is true
                terminated = bool(number(index, "terminated", terminated or 0))
                truncated = bool(number(index, "truncated", truncated or 0))
            write(index, obs, terminated)
            self.reward[index] = (
                reward if isinstance(reward, float) else number(index, "reward", reward)
            )
            self.terminated[index] = terminated
            if type(info) is not dict and not isinstance(info, Mapping):
                raise EnvFaultError(index, f"info is not a dict ({info!r})")
            self._infos[index] = info
            if terminated or truncated:
                endings[index] = self.info_values(index)
            if self._reads_info:
                self._read(index, info, ended=index in endings)
        return Endings(np.array([*endings]), np.array([*endings.values()])) if endings else None

    @catching_exit
    def apply(self, index: int, function: Callable[[Env], Any]) -> Any:
        return function(self.envs[index])

    def info_values(self, index: int) -> list[float]:
        """The chosen values in an env's latest info. None and NaN stand for "not known"."""
        info = self._infos[index]
        return [
            math.nan if info.get(key) is None else number(index, f'info["{key}"]', info[key])
            for key in self.settings.info_keys
        ]

    @catching_exit
    def _read(self, index: int, info: Mapping[str, Any], ended: bool) -> None:
        if self.spaces.masked:
            source = self._masks[index]
            self._write.mask(index, source(info) if source else None, ended)
        if self.settings.life_loss_ends:
            if "lives" not in info:
                raise EnvFaultError(index, 'info["lives"] is missing')
            self.lives[index] = number(index, 'info["lives"]', info["lives"])

    @catching_exit
    def state_dict(self) -> dict[str, Any] | None:
        if self._restore == "never":
            return None
        log = self._log
        states = [log.save(i) if log else restore.save_layers(e) for i, e in enumerate(self.envs)]
        return None if None in states else {"envs": states}

    @catching_exit
    def load_state_dict(self, state: dict[str, Any]) -> bool:
        expected = copy.deepcopy(self.frames)
        for index, (env, own) in enumerate(zip(self.envs, state["envs"], strict=True)):
            if self._log and "actions" in own:
                obs, info = self._log.replay(index, own)
                self._write.observation(index, obs)
            elif self._restore == "state_dict" and "layers" in own:
                _, info = env.reset(seed=0)
                restore.load_layers(env, own)
            else:  # env.restore has changed since
                return False
            self._masks[index] = mask_source(env, info)
        return all(np.array_equal(self.frames[name], expected[name]) for name in expected)

    def close(self) -> None:
        self._open.close()


def _seed_generator_and_spaces(env: Env, seed: int) -> None:
    """Seed what `reset` may miss: many envs sample their spaces, or skip `super().reset`."""
    core = env.unwrapped
    gym.Env.reset(core, seed=seed)
    for name in "observation_space", "action_space":
        if isinstance(getattr(type(core), name, None), gym.Space):  # all instances share it
            setattr(core, name, copy.deepcopy(getattr(core, name)))
        if isinstance(space := getattr(core, name, None), gym.Space):
            space.seed(seeding.derive(seed, name))
