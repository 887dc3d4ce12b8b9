"""Vector envs that other libraries implement themselves: Gymnasium's, ale-py's and envpool's."""

import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlcli import machine, seeding
from rlcli.envs.maker import ATARI_FRAME_SKIP, EnvMaker
from rlcli.envs.vector import Endings, Envs
from rlcli.errors import UsageError, import_extra
from rlcli.spaces import Arrays, Spaces


class _Batched(Envs):
    """Over a vector env that can reset some of its envs, through the `reset_mask` option."""

    def __init__(self, vector: Any, maker: EnvMaker, spaces: Spaces) -> None:
        super().__init__(spaces, maker.settings.num_envs)
        self.vector, self._settings = vector, maker.settings
        self._lengths = np.zeros(self.count, np.int64)

    def reset(self, indices: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        rows = np.array(indices)
        self._lengths[rows] = 0
        self._take(rows, *self._reset(rows, seeds))

    def _reset(self, rows: np.ndarray, seeds: Sequence[int] | None) -> tuple[Any, dict[str, Any]]:
        """Return observations and info, either for `rows` alone or for all envs."""
        raise NotImplementedError

    def _mask(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"reset_mask": np.isin(np.arange(self.count), rows)}

    def step(self, actions: Arrays) -> Endings:
        ((part, action),) = zip(self.spaces.action_parts, actions.values(), strict=True)
        obs, self.reward[:], self.terminated[:], truncated, info = self.vector.step(
            action.astype(part.space.dtype)
        )
        self._take(slice(None), obs, info)
        ended = self.terminated | truncated
        if self._settings.max_episode_steps:
            self._lengths += 1
            ended |= self._lengths >= self._settings.max_episode_steps
        keys = [key for key in self._settings.info_keys if key in info]
        return {i: {k: float(info[k][i]) for k in keys} for i in ended.nonzero()[0].tolist()}

    def _take(self, rows: np.ndarray | slice, obs: Any, info: dict[str, Any]) -> None:
        for part in self.spaces.observation_parts:
            batch = part.pick(obs).reshape(-1, *part.shape)
            self.frames[part.name][rows] = batch[rows] if len(batch) == self.count else batch
        if self._settings.life_loss_ends:
            lives = info["lives"]
            self.lives[rows] = lives[rows] if len(lives) == self.count else lives

    def close(self) -> None:
        self.vector.close()


class _CartPole(_Batched):
    """It only knows how to reset in place of the next step, so its state is reset here instead."""

    def _reset(self, rows: np.ndarray, seeds: Sequence[int] | None) -> tuple[Any, dict[str, Any]]:
        vector = self.vector
        if seeds:
            return vector.reset(seed=seeds[0])  # type: ignore[no-any-return]
        vector.state[:, rows] = vector.np_random.uniform(vector.low, vector.high, (4, len(rows)))
        vector.steps[rows], vector.prev_done[rows] = 0, False
        return vector.state.T, {}

    def state_dict(self) -> dict[str, Any]:
        generator = self.vector.np_random.bit_generator.state
        return {"state": self.vector.state, "steps": self.vector.steps, "generator": generator}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        self.vector.reset(seed=0)
        self.vector.state[:], self.vector.steps[:] = state["state"], state["steps"]
        self.vector.np_random.bit_generator.state = state["generator"]
        self._lengths[:] = state["steps"]
        return True


class _Atari(_Batched):
    def _reset(self, rows: np.ndarray, seeds: Sequence[int] | None) -> tuple[Any, dict[str, Any]]:
        how = {"seed": np.array(seeds)} if seeds else {"options": self._mask(rows)}
        return self.vector.reset(**how)  # type: ignore[no-any-return]


class _Pool(_Batched):
    def _reset(self, rows: np.ndarray, seeds: Sequence[int] | None) -> tuple[Any, dict[str, Any]]:
        return self.vector.reset(rows.astype(np.int32))  # type: ignore[no-any-return]


def is_cartpole(maker: EnvMaker) -> bool:
    return str(getattr(maker.source, "vector_entry_point", "")).endswith(":CartPoleVectorEnv")


def native_envs(maker: EnvMaker, spaces: Spaces) -> Envs:
    settings, spec = maker.settings, _plain_spec(maker, "native")
    if is_cartpole(maker):
        limit = settings.max_episode_steps or spec.max_episode_steps
        vector = gym.make_vec(
            spec,
            settings.num_envs,
            "vector_entry_point",
            max_episode_steps=limit,
            **settings.kwargs,
        )
        return _CartPole(vector.unwrapped, maker, spaces)
    if not settings.atari_preprocessing:
        raise UsageError(
            f"env.vectorizer=native serves CartPole and preprocessed Atari games, not {maker.name}. "
            "Use sync, async or envpool."
        )
    from ale_py.vector_env import AtariVectorEnv

    # Stacking, clipping and life losses are left to rlcli, which does them for every vectorizer.
    options = spec.kwargs | {"frameskip": ATARI_FRAME_SKIP} | settings.kwargs
    options |= {"stack_num": 1, "reward_clipping": False, "use_fire_reset": False}
    threads = min(settings.num_envs, machine.cores())
    return _Atari(
        AtariVectorEnv(num_envs=settings.num_envs, num_threads=threads, **options), maker, spaces
    )


def envpool_envs(maker: EnvMaker, spaces: Spaces, seed: int) -> Envs:
    envpool = import_extra("envpool", "envpool", "env.vectorizer=envpool")
    settings, spec = maker.settings, _plain_spec(maker, "envpool")
    name, options = spec.id, dict(settings.kwargs)
    if settings.atari_preprocessing:
        name = f"{spec.kwargs['game'].title().replace('_', '')}-v5"
        sticky = spec.kwargs["repeat_action_probability"]
        options = {
            "stack_num": 1,
            "use_fire_reset": False,
            "repeat_action_probability": sticky,
        } | options
    if limit := settings.max_episode_steps or spec.max_episode_steps:
        options["max_episode_steps"] = limit
    if name not in envpool.list_all_envs():
        raise UsageError(f"env.vectorizer=envpool has no {name}. Use sync or async.")
    if unknown := options.keys() - envpool.make_spec(name).config._fields:
        raise UsageError(f"envpool's {name} has no setting {', '.join(sorted(unknown))}.")
    with warnings.catch_warnings(action="ignore"):  # about the precision of its spaces' bounds
        pool = envpool.make_gymnasium(
            name,
            num_envs=settings.num_envs,
            num_threads=min(settings.num_envs, machine.cores()),
            env_seed=[seeding.derive(seed, "env", index) for index in range(settings.num_envs)],
            **options,
        )
        sizes = [
            gym.spaces.flatdim(space) for space in (pool.observation_space, spaces.observation)
        ]
    if sizes[0] != sizes[1] or spaces.masked:
        raise UsageError(
            f"envpool's {name} observes differently from Gymnasium's. Use sync or async."
        )
    return _Pool(pool, maker, spaces)


def _plain_spec(maker: EnvMaker, vectorizer: str) -> EnvSpec:
    if maker.settings.wrappers or not isinstance(maker.source, EnvSpec):
        raise UsageError(
            f"env.vectorizer={vectorizer} takes only registered envs with no wrappers. Use sync or async."
        )
    if maker.settings.life_loss_ends and maker.family != "Atari":
        raise UsageError(f"env.life_loss_ends needs an env that counts lives, not {maker.name}.")
    return maker.source
