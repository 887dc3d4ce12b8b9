"""Envs stepped one after another in this process."""

import copy
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np

from rlcli import seeding
from rlcli.envs.frames import EnvFaultError, FrameWriter, MaskSource, each_action, mask_source
from rlcli.envs.maker import Env, EnvMaker
from rlcli.envs.naming import old_gym
from rlcli.envs.restore import restorer_for
from rlcli.envs.vector import Endings, Envs
from rlcli.spaces import Arrays, Spaces


class LocalEnvs(Envs):
    def __init__(self, maker: EnvMaker, spaces: Spaces, count: int, **env_kwargs: Any) -> None:
        super().__init__(spaces, count)
        self._name, self._settings = maker.name, maker.settings
        with ExitStack() as stack:
            self.envs = [stack.enter_context(maker(**env_kwargs)) for _ in range(count)]
            self._open = stack.pop_all()
        self.active: Sequence[int] = range(count)  # the envs that `step` moves
        self._write = FrameWriter(spaces, self.frames)
        self._masks: list[MaskSource | None] = [None] * count
        self._infos: list[dict[str, Any]] = [{}] * count
        self._reads_info = spaces.masked or self._settings.life_loss_ends
        self._restorer = restorer_for(maker, self.envs, spaces)

    def reset(self, indices: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        for number, index in enumerate(indices):
            seed = seeds[number] if seeds else None
            if seed is not None:
                _seed_the_rest(self.envs[index], seed)
            self._restorer.before_reset(index, seed)
            obs, info = self.envs[index].reset(seed=seed)
            if self.spaces.masked:
                self._masks[index] = mask_source(self.envs[index], info)
            self._write.observation(index, obs)
            self._read(index, info, ended=False)

    def step(self, actions: Arrays) -> Endings:
        self._restorer.before_step(actions)
        envs, each, write = self.envs, each_action(self.spaces, actions), self._write.observation
        endings: Endings = {}
        for index in self.active:
            try:
                obs, reward, terminated, truncated, info = envs[index].step(each[index])
            except ValueError as error:
                if "(expected 5, got 4)" in str(error):
                    raise old_gym(self._name, "step returns four values") from error
                raise
            write(index, obs)
            self.reward[index] = (
                reward if type(reward) is float else _number(index, "reward", reward)
            )
            self.terminated[index] = bool(terminated)
            if type(info) is not dict and not isinstance(info, Mapping):
                raise EnvFaultError(index, f"info is not a dict ({info!r})")
            self._infos[index] = info
            if terminated or truncated:
                endings[index] = self.info_values(index)
            if self._reads_info:
                self._read(index, info, ended=index in endings)
        return endings

    def info_values(self, index: int) -> dict[str, float]:
        """The chosen values in an env's latest info. None and NaN stand for "not known"."""
        info = self._infos[index]
        keys = (key for key in self._settings.info_keys if info.get(key) is not None)
        values = {key: _number(index, f'info["{key}"]', info[key]) for key in keys}
        return {key: value for key, value in values.items() if math.isfinite(value)}

    def _read(self, index: int, info: dict[str, Any], ended: bool) -> None:
        if self.spaces.masked:
            source = self._masks[index]
            self._write.mask(index, source(info) if source else None, ended)
        if self._settings.life_loss_ends:
            if "lives" not in info:
                raise EnvFaultError(index, 'info["lives"] is missing')
            self.lives[index] = info["lives"]

    def state_dict(self) -> dict[str, Any] | None:
        states = [self._restorer.save(index) for index in range(self.count)]
        return None if any(state is None for state in states) else {"envs": states}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        for index, own in enumerate(state["envs"]):
            info = self._restorer.load(index, own, self.frames)
            if info is None:
                return False
            self._masks[index] = mask_source(self.envs[index], info)
        return True

    def close(self) -> None:
        self._open.close()


def _seed_the_rest(env: Env, seed: int) -> None:
    """Many envs sample their own spaces, or forget to hand the seed to `super().reset`."""
    core = env.unwrapped
    gym.Env.reset(core, seed=seed)
    for name in "observation_space", "action_space":
        if isinstance(getattr(type(core), name, None), gym.Space):  # all instances share it
            setattr(core, name, copy.deepcopy(getattr(core, name)))
        if isinstance(space := getattr(core, name, None), gym.Space):
            space.seed(seeding.derive(seed, name))


def _number(index: int, field: str, value: Any) -> float:
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise EnvFaultError(index, f"{field} is not a number ({value!r})") from None
