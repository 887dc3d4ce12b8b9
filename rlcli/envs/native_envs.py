"""Vector envs that other libraries implement themselves: Gymnasium's, ale-py's and envpool's."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import flatdim

from rlcli import machine
from rlcli.envs.builtin import ATARI_FRAME_SKIP, silence_atari_banner
from rlcli.envs.maker import EnvMaker
from rlcli.envs.vector import Endings, Envs
from rlcli.errors import UsageError, import_extra
from rlcli.settings.recipe import parameters
from rlcli.settings.schema import EnvSettings
from rlcli.spaces import Arrays, Spaces


class _NativeEnvs(Envs):
    """Adapts a vector env with next-step autoreset, by resetting each ended env before that step.

    The libraries reuse the arrays that they return, so those are copied at once.
    """

    def __init__(self, vector: Any, settings: EnvSettings, spaces: Spaces) -> None:
        super().__init__(spaces, settings.num_envs)
        self.vector, self._settings = vector, settings
        self._lengths = np.zeros(self.count, np.int64)

    def reset(self, indices: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        rows = np.array(indices)
        self._lengths[rows] = 0
        self._take(rows, *self._reset(rows, seeds))

    def _reset(self, rows: np.ndarray, seeds: Sequence[int] | None) -> tuple[Any, dict[str, Any]]:
        """Return observations and info, either for `rows` alone or for all envs."""
        raise NotImplementedError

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


class _CartPole(_NativeEnvs):
    """Gymnasium's vector CartPole. It cannot reset single envs, so their state is set here."""

    def _reset(self, rows: np.ndarray, seeds: Sequence[int] | None) -> tuple[Any, dict[str, Any]]:
        vector = self.vector
        if seeds:
            return vector.reset(seed=seeds[0])  # type: ignore[no-any-return]
        vector.state[:, rows] = vector.np_random.uniform(vector.low, vector.high, (4, len(rows)))
        vector.steps[rows], vector.prev_done[rows] = 0, False
        return vector.state.T, {}

    def state_dict(self) -> dict[str, Any] | None:
        if self._settings.restore == "never":
            return None
        generator = self.vector.np_random.bit_generator.state
        return {"state": self.vector.state, "steps": self.vector.steps, "generator": generator}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        self.vector.reset(seed=0)
        self.vector.state[:], self.vector.steps[:] = state["state"], state["steps"]
        self.vector.np_random.bit_generator.state = state["generator"]
        self._lengths[:] = state["steps"]
        return True


class _Atari(_NativeEnvs):
    def _reset(self, rows: np.ndarray, seeds: Sequence[int] | None) -> tuple[Any, dict[str, Any]]:
        options = {"reset_mask": np.isin(np.arange(self.count), rows)}
        return self.vector.reset(seed=np.array(seeds) if seeds else None, options=options)  # type: ignore[no-any-return]


class _EnvPool(_NativeEnvs):
    """An envpool. It takes seeds only when it is made, so new seeds mean a new pool."""

    def __init__(
        self, make: Callable[[list[int]], Any], settings: EnvSettings, spaces: Spaces
    ) -> None:
        super().__init__(None, settings, spaces)
        self._make = make

    def close(self) -> None:
        if self.vector is not None:
            self.vector.close()

    def _reset(self, rows: np.ndarray, seeds: Sequence[int] | None) -> tuple[Any, dict[str, Any]]:
        if not seeds:
            return self.vector.reset(rows.astype(np.int32))  # type: ignore[no-any-return]
        self.close()
        with warnings.catch_warnings(action="ignore"):  # about the precision of its spaces' bounds
            self.vector = self._make(list(seeds))
            return self.vector.reset()  # type: ignore[no-any-return]


def is_cartpole(maker: EnvMaker) -> bool:
    return str(getattr(maker.source, "vector_entry_point", "")).endswith(":CartPoleVectorEnv")


def native_envs(maker: EnvMaker, spaces: Spaces) -> Envs:
    settings, spec = maker.settings, _plain_spec(maker, "native")
    if is_cartpole(maker):
        limit = settings.max_episode_steps or spec.max_episode_steps
        options: dict[str, Any] = settings.kwargs | {"max_episode_steps": limit}
        vector = gym.make_vec(spec, settings.num_envs, "vector_entry_point", **options)
        return _CartPole(vector.unwrapped, settings, spaces)
    if not settings.atari_preprocessing:
        raise UsageError(
            "env.vectorizer=native serves CartPole and preprocessed Atari games, "
            f"not {maker.name}. Use sync, async or envpool."
        )
    from ale_py.vector_env import AtariVectorEnv

    if unknown := unknown_to_atari(maker):
        raise _lacks("native", maker.name, unknown)
    silence_atari_banner()
    # Stacking, clipping and life losses are left to rlcli, which does them for every vectorizer.
    vector = AtariVectorEnv(
        num_envs=settings.num_envs,
        num_threads=min(settings.num_envs, machine.cores()),
        stack_num=1,
        reward_clipping=False,
        use_fire_reset=False,
        **_atari_options(maker),
    )
    return _Atari(vector, settings, spaces)


def unknown_to_atari(maker: EnvMaker) -> set[str]:
    """The game's arguments that ale-py's vector env does not take, such as `mode`."""
    from ale_py.vector_env import AtariVectorEnv

    return _atari_options(maker).keys() - parameters(AtariVectorEnv).keys()


def _atari_options(maker: EnvMaker) -> dict[str, Any]:
    assert isinstance(maker.source, EnvSpec)
    return maker.source.kwargs | {"frameskip": ATARI_FRAME_SKIP} | maker.settings.kwargs


def envpool_envs(maker: EnvMaker, spaces: Spaces) -> Envs:
    envpool = import_extra("envpool", "envpool", "env.vectorizer=envpool")
    settings, spec = maker.settings, _plain_spec(maker, "envpool")
    name, options = spec.id, dict(settings.kwargs)
    if settings.atari_preprocessing:
        options = _atari_options(maker) | {"stack_num": 1, "use_fire_reset": False}
        name = f"{options.pop('game').title().replace('_', '')}-v5"
        options["frame_skip"] = skip = options.pop("frameskip")
        options["max_episode_steps"] = options.pop("max_num_frames_per_episode") // skip
    # envpool hides a termination on the last step before its time limit; rlcli's limit does not.
    if limit := settings.max_episode_steps or spec.max_episode_steps:
        settings, options["max_episode_steps"] = (
            replace(settings, max_episode_steps=limit),
            limit + 1,
        )
    if name not in envpool.list_all_envs():
        raise UsageError(f"env.vectorizer=envpool has no {name}. Use sync or async.")
    if unknown := options.keys() - envpool.make_spec(name).config._fields:
        raise _lacks("envpool", name, unknown)
    with warnings.catch_warnings(action="ignore"):
        own = envpool.make_spec(name, **options)
        theirs = own.gymnasium_observation_space, own.gymnasium_action_space
    ours = spaces.observation, spaces.action
    if spaces.masked or any(map(_differ, ours, theirs)):
        raise UsageError(
            f"envpool's {name} has other spaces or masks than Gymnasium's. Use sync or async."
        )

    def make(seeds: list[int]) -> Any:
        threads = min(len(seeds), machine.cores())
        return envpool.make_gymnasium(
            name, num_envs=len(seeds), num_threads=threads, env_seed=seeds, **options
        )

    return _EnvPool(make, settings, spaces)


def _differ(ours: gym.Space[Any], theirs: gym.Space[Any]) -> bool:
    return type(ours) is not type(theirs) or flatdim(ours) != flatdim(theirs)


def _lacks(vectorizer: str, name: str, arguments: Iterable[str]) -> UsageError:
    keys = ", ".join(f"env.kwargs.{key}" for key in sorted(arguments))
    return UsageError(f"env.vectorizer={vectorizer} takes no {keys} for {name}. Use sync or async.")


def _plain_spec(maker: EnvMaker, vectorizer: str) -> EnvSpec:
    if maker.settings.wrappers or not isinstance(maker.source, EnvSpec):
        raise UsageError(
            f"env.vectorizer={vectorizer} takes only registered envs with no wrappers. "
            "Use sync or async."
        )
    return maker.source
