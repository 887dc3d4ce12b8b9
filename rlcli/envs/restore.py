"""Bringing envs back to a saved moment, without pickling them."""

from typing import Any

import gymnasium as gym
import numpy as np

from rlcli.envs.builtin import FreshWorld
from rlcli.envs.frames import FrameWriter, each_action
from rlcli.envs.maker import EnvMaker
from rlcli.envs.wrappers import Env, layers
from rlcli.spaces import Arrays, Spaces

MAX_LOGGED_STEPS = 100_000  # an episode longer than this starts afresh on resume

Info = dict[str, Any]

# Gymnasium's wrappers that hold nothing that matters to training, besides TimeLimit's count,
_STATELESS_WRAPPERS = (
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"),
    *("ClipAction", "RescaleAction", "DiscretizeAction", "ClipReward", "FlattenObservation"),
    *("FilterObservation", "RescaleObservation", "ReshapeObservation", "DtypeObservation"),
    *("DiscretizeObservation", "GrayscaleObservation", "ResizeObservation"),
)
# and those that carry nothing from one episode into the next.
_EPISODIC_WRAPPERS = (
    *_STATELESS_WRAPPERS,
    *("StickyAction", "TimeAwareObservation", "FrameStackObservation", "DelayObservation"),
)


class Restorer:
    """Saves and restores envs in mid-episode. This base class does neither."""

    def __init__(self, envs: list[Env], spaces: Spaces) -> None:
        self.envs, self.spaces = envs, spaces

    def before_reset(self, index: int, seed: int | None) -> None:
        pass

    def before_step(self, actions: Arrays) -> None:
        pass

    def save(self, index: int) -> dict[str, Any] | None:
        return None

    def load(self, index: int, state: dict[str, Any], frames: Arrays) -> Info | None:
        """Restore an env that showed `frames[...][index]`. Return its reset's info, or None."""
        return None


def restorer_for(maker: EnvMaker, envs: list[Env], spaces: Spaces) -> Restorer:
    wanted, (*wrappers, core) = maker.settings.restore, layers(envs[0])
    if wanted == "replay":
        return ReplayRestorer(envs, spaces)
    if wanted == "never":
        return Restorer(envs, spaces)
    if _has_state_dict(core) and all(map(_can_be_saved, wrappers)):
        return StateDictRestorer(envs, spaces)
    # A user's env may drive hardware or hide state, so it is replayed only on request.
    simulator = type(core).__module__.startswith("gymnasium.envs.")
    if simulator and all(map(_is_episodic, wrappers)):
        return ReplayRestorer(envs, spaces)
    return Restorer(envs, spaces)


def _has_state_dict(layer: Env) -> bool:
    return hasattr(layer, "state_dict") and hasattr(layer, "load_state_dict")


def _is_episodic(wrapper: Env) -> bool:
    return isinstance(wrapper, FreshWorld) or _is_among(wrapper, _EPISODIC_WRAPPERS)


def _is_among(wrapper: Env, names: tuple[str, ...]) -> bool:
    return type(wrapper).__module__.startswith("gymnasium.") and type(wrapper).__name__ in names


def _can_be_saved(wrapper: Env) -> bool:
    """Whether a wrapper has no state, or only state that `StateDictRestorer` can reach."""
    return _has_state_dict(wrapper) or _is_among(wrapper, _STATELESS_WRAPPERS)


class ReplayRestorer(Restorer):
    """Keeps each episode's starting point and its actions, and plays them again."""

    def __init__(self, envs: list[Env], spaces: Spaces) -> None:
        super().__init__(envs, spaces)
        self._starts: list[Any] = [None] * len(envs)  # a seed, or the generator's state
        self._logs: list[list[dict[str, Any]]] = [[] for _ in envs]  # [env][step][part][env]

    def before_reset(self, index: int, seed: int | None) -> None:
        generator = self.envs[index].np_random.bit_generator
        self._starts[index] = generator.state if seed is None else seed
        self._logs[index] = []

    def before_step(self, actions: Arrays) -> None:
        step = {name: array.copy() for name, array in actions.items()}
        for log in self._logs:
            if len(log) <= MAX_LOGGED_STEPS:
                log.append(step)

    def save(self, index: int) -> dict[str, Any] | None:
        if len(log := self._logs[index]) > MAX_LOGGED_STEPS:
            return None
        names = (part.name for part in self.spaces.action_parts)
        actions = {name: np.array([step[name][index] for step in log]) for name in names}
        return {"start": self._starts[index], "actions": actions}

    def load(self, index: int, state: dict[str, Any], frames: Arrays) -> Info | None:
        if "actions" not in state:
            return None
        env, start = self.envs[index], state["start"]
        if isinstance(start, dict):
            env.np_random.bit_generator.state = start
        obs, info = env.reset(seed=None if isinstance(start, dict) else start)
        for action in each_action(self.spaces, state["actions"]):
            obs, *_ = env.step(action)
        self._starts[index] = start
        rows = zip(*state["actions"].values(), strict=True)
        self._logs[index] = [
            {name: {index: own} for name, own in zip(state["actions"], row, strict=True)}
            for row in rows
        ]

        replayed = self.spaces.frames(1)
        FrameWriter(self.spaces, replayed).observation(0, obs)
        names = (part.name for part in self.spaces.observation_parts)
        return (
            info if all(np.array_equal(replayed[k][0], frames[k][index]) for k in names) else None
        )


class StateDictRestorer(Restorer):
    """Uses the `state_dict` and `load_state_dict` of the env and of any wrappers that have them."""

    def save(self, index: int) -> dict[str, Any] | None:
        return {
            "generator": self.envs[index].np_random.bit_generator.state,
            "layers": [self._save_layer(layer) for layer in layers(self.envs[index])],
        }

    def _save_layer(self, layer: Any) -> Any:
        if _has_state_dict(layer):
            return layer.state_dict()
        return layer._elapsed_steps if isinstance(layer, gym.wrappers.TimeLimit) else None

    def load(self, index: int, state: dict[str, Any], frames: Arrays) -> Info | None:
        if "layers" not in state:
            return None
        env = self.envs[index]
        _, info = env.reset(seed=0)
        layer: Any
        for layer, own in zip(layers(env), state["layers"], strict=True):
            if _has_state_dict(layer):
                layer.load_state_dict(own)
            elif isinstance(layer, gym.wrappers.TimeLimit):
                layer._elapsed_steps = own
        generator = env.np_random.bit_generator
        if generator.state["bit_generator"] == state["generator"]["bit_generator"]:
            generator.state = state["generator"]
        return info
