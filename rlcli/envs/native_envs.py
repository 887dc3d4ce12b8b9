"""Vector envs that other libraries implement themselves: Gymnasium's, ale-py's and envpool's."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import flatdim

from rlcli import machine
from rlcli.envs.batches import info_values
from rlcli.envs.builtin import ATARI_FRAME_SKIP, silence_atari_banner
from rlcli.envs.maker import EnvMaker
from rlcli.envs.vector import Endings, Envs
from rlcli.errors import UsageError, import_extra
from rlcli.settings.recipe import parameters
from rlcli.spaces import Arrays, Rows, Spaces


class _NativeEnvs(Envs):
    """Adapts a vector env with next-step autoreset, by resetting each ended env before that step.

    The libraries reuse the arrays that they return, so those are copied at once.
    """

    vector: Any = None

    def __init__(self, maker: EnvMaker, spaces: Spaces, vectorizer: str) -> None:
        super().__init__(spaces, maker.settings.num_envs)
        if maker.settings.wrappers or not isinstance(maker.source, EnvSpec):
            raise _refusal(vectorizer, "takes only registered envs with no wrappers")
        self._settings, self._spec = maker.settings, maker.source
        self._time_limit = self._settings.max_episode_steps or self._spec.max_episode_steps
        self._lengths = np.zeros(self.count, np.int64)

    def step(self, actions: Arrays) -> Endings | None:
        ((part, action),) = zip(self.spaces.action_parts, actions.values(), strict=True)
        obs, self.reward[:], self.terminated[:], truncated, info = self.vector.step(
            action.astype(part.space.dtype)
        )
        self._take(slice(None), obs, info)
        ended = self.terminated | truncated
        if self._time_limit:
            self._lengths += 1
            ended |= self._lengths >= self._time_limit
        (rows,) = ended.nonzero()
        return (
            Endings(rows, info_values(info, self._settings.info_keys, rows)) if len(rows) else None
        )

    def _take(self, rows: np.ndarray | slice, obs: Any, info: dict[str, Any]) -> None:
        """Copy what came for `rows` alone or for all envs."""
        for part in self.spaces.observation_parts:
            batch = part.pick(obs).reshape(-1, *part.shape)
            self.frames[part.name][rows] = batch[rows] if len(batch) == self.count else batch
        if self._settings.life_loss_ends:
            lives = info["lives"]
            self.lives[rows] = lives[rows] if len(lives) == self.count else lives

    def reset(self, rows: Rows, seeds: Sequence[int] | None = None) -> None:
        rows = np.asarray(rows)
        self._lengths[rows] = 0
        self._take(rows, *self._reset(rows, seeds))

    def _reset(self, rows: np.ndarray, seeds: Sequence[int] | None) -> Any:
        """Return observations and info."""
        raise NotImplementedError

    def close(self) -> None:
        if self.vector is not None:
            self.vector.close()


class CartPoleEnvs(_NativeEnvs):
    """Gymnasium's vector CartPole. It cannot reset single envs, so their state is set here."""

    def __init__(self, maker: EnvMaker, spaces: Spaces) -> None:
        super().__init__(maker, spaces, "native")
        options: dict[str, Any] = self._settings.kwargs | {"max_episode_steps": self._time_limit}
        self._time_limit = None  # it counts the steps itself
        vector = gym.make_vec(self._spec, self.count, "vector_entry_point", **options)
        self.vector = vector.unwrapped

    def _reset(self, rows: np.ndarray, seeds: Sequence[int] | None) -> Any:
        vector = self.vector
        if seeds:
            return vector.reset(seed=seeds[0])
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
        return True


class AtariEnvs(_NativeEnvs):
    def __init__(self, maker: EnvMaker, spaces: Spaces) -> None:
        super().__init__(maker, spaces, "native")
        if not self._settings.atari_preprocessing:
            reason = f"serves CartPole and preprocessed Atari games, not {maker.name}"
            raise _refusal("native", reason)
        from ale_py.vector_env import AtariVectorEnv

        _reject_arguments("native", maker.name, unknown_to_atari(maker))
        silence_atari_banner()
        # Stacking, clipping and life losses are left to rlcli, which does them for all vectorizers.
        self.vector = AtariVectorEnv(
            num_envs=self.count,
            num_threads=min(self.count, machine.cores()),
            stack_num=1,
            reward_clipping=False,
            use_fire_reset=False,
            **_atari_options(maker),
        )

    def _reset(self, rows: np.ndarray, seeds: Sequence[int] | None) -> Any:
        options = {"reset_mask": np.isin(np.arange(self.count), rows)}
        return self.vector.reset(seed=np.array(seeds) if seeds else None, options=options)


class EnvPool(_NativeEnvs):
    """An envpool. It takes seeds only when it is made, so new seeds mean a new pool."""

    def __init__(self, maker: EnvMaker, spaces: Spaces) -> None:
        envpool = import_extra("envpool", "envpool", "env.vectorizer=envpool")
        super().__init__(maker, spaces, "envpool")
        name, options = self._spec.id, dict(self._settings.kwargs)
        if self._settings.atari_preprocessing:
            options = _atari_options(maker) | {"stack_num": 1, "use_fire_reset": False}
            name = f"{options.pop('game').title().replace('_', '')}-v5"
            options["frame_skip"] = skip = options.pop("frameskip")
            options["max_episode_steps"] = options.pop("max_num_frames_per_episode") // skip
        if self._time_limit:  # envpool's own would hide a termination on its last step
            options["max_episode_steps"] = self._time_limit + 1
        if name not in envpool.list_all_envs():
            raise _refusal("envpool", f"has no {name}")
        _reject_arguments("envpool", name, options.keys() - envpool.make_spec(name).config._fields)
        with warnings.catch_warnings(action="ignore"):  # about the precision of its spaces' bounds
            own = envpool.make_spec(name, **options)
            theirs = own.gymnasium_observation_space, own.gymnasium_action_space
        pairs = zip((spaces.observation, spaces.action), theirs, strict=True)
        if spaces.masked or any((type(a), flatdim(a)) != (type(b), flatdim(b)) for a, b in pairs):
            raise _refusal("envpool", f"has other spaces or masks for {name} than Gymnasium")
        options |= {"num_envs": self.count, "num_threads": min(self.count, machine.cores())}
        self._make = partial(envpool.make_gymnasium, name, **options)

    def _reset(self, rows: np.ndarray, seeds: Sequence[int] | None) -> Any:
        if not seeds:
            return self.vector.reset(rows.astype(np.int32))
        self.close()
        with warnings.catch_warnings(action="ignore"):
            self.vector = self._make(env_seed=list(seeds))
            return self.vector.reset()


def is_cartpole(maker: EnvMaker) -> bool:
    return str(getattr(maker.source, "vector_entry_point", "")).endswith(":CartPoleVectorEnv")


def unknown_to_atari(maker: EnvMaker) -> set[str]:
    """The game's arguments that ale-py's vector env does not take, such as `mode`."""
    from ale_py.vector_env import AtariVectorEnv

    return _atari_options(maker).keys() - parameters(AtariVectorEnv).keys()


def _atari_options(maker: EnvMaker) -> dict[str, Any]:
    assert isinstance(maker.source, EnvSpec)
    return maker.source.kwargs | {"frameskip": ATARI_FRAME_SKIP} | maker.settings.kwargs


def _reject_arguments(vectorizer: str, name: str, unknown: set[str]) -> None:
    if keys := ", ".join(f"env.kwargs.{key}" for key in sorted(unknown)):
        raise _refusal(vectorizer, f"takes no {keys} for {name}")


def _refusal(vectorizer: str, reason: str) -> UsageError:
    return UsageError(f"env.vectorizer={vectorizer} {reason}. Use sync or async.")
