"""Bringing envs back to a saved moment, without pickling them."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np

from rlcli.envs.frames import FrameWriter, each_action
from rlcli.envs.maker import Env, EnvMaker
from rlcli.envs.stock import FreshWorld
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
_FORGETFUL_WRAPPERS = (
    *_STATELESS_WRAPPERS,
    *("StickyAction", "TimeAwareObservation", "FrameStackObservation", "DelayObservation"),
)


class Restorer:
    """The base class restores nothing."""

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
    wanted, layers = maker.settings.restore, list(_layers(envs[0]))
    if wanted == "replay":
        return Replayer(envs, spaces)
    if wanted == "never":
        return Restorer(envs, spaces)
    if _has_state_dict(layers[-1]) and all(map(_keeps_no_secrets, layers[:-1])):
        return StateKeeper(envs, spaces)
    # Anyone else's env may drive hardware or hide state, so it is replayed only on request.
    simulator = type(layers[-1]).__module__.startswith("gymnasium.envs.")
    if simulator and all(map(_is_forgetful, layers[:-1])):
        return Replayer(envs, spaces)
    return Restorer(envs, spaces)


def _layers(env: Env) -> Iterator[Env]:
    """The wrappers from the outside in, and then the env itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def _has_state_dict(layer: Env) -> bool:
    return hasattr(layer, "state_dict") and hasattr(layer, "load_state_dict")


def _is_forgetful(wrapper: Env) -> bool:
    return isinstance(wrapper, FreshWorld) or (
        type(wrapper).__module__.startswith("gymnasium.")
        and type(wrapper).__name__ in _FORGETFUL_WRAPPERS
    )


def _keeps_no_secrets(wrapper: Env) -> bool:
    """Whether a wrapper has no state, or only state that `StateKeeper` can reach."""
    name = type(wrapper).__name__
    return _has_state_dict(wrapper) or (_is_forgetful(wrapper) and name in _STATELESS_WRAPPERS)


class Replayer(Restorer):
    """Keeps each episode's starting point and its actions, and plays them again."""

    def __init__(self, envs: list[Env], spaces: Spaces) -> None:
        super().__init__(envs, spaces)
        self._starts: list[Any] = [None] * len(envs)  # a seed, or the generator's state
        self._log: deque[Arrays] = deque(maxlen=MAX_LOGGED_STEPS)  # of all envs, the latest last
        self._now = 0
        self._began = [0] * len(envs)

    def before_reset(self, index: int, seed: int | None) -> None:
        generator = self.envs[index].np_random.bit_generator
        self._starts[index] = generator.state if seed is None else seed
        self._began[index] = self._now
        for _ in range(len(self._log) - (self._now - min(self._began))):
            self._log.popleft()

    def before_step(self, actions: Arrays) -> None:
        self._log.append({name: array.copy() for name, array in actions.items()})
        self._now += 1

    def save(self, index: int) -> dict[str, Any] | None:
        skipped = len(self._log) - (self._now - self._began[index])
        if skipped < 0:
            return None
        steps = list(islice(self._log, skipped, None))
        names = (part.name for part in self.spaces.action_parts)
        actions = {name: np.array([step[name][index] for step in steps]) for name in names}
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
        self._relog(index, state["actions"])

        replayed = self.spaces.frames(1)
        FrameWriter(self.spaces, replayed).observation(0, obs)
        names = (part.name for part in self.spaces.observation_parts)
        return (
            info if all(np.array_equal(replayed[k][0], frames[k][index]) for k in names) else None
        )

    def _relog(self, index: int, actions: Arrays) -> None:
        length = len(next(iter(actions.values())))
        self._began[index] = self._now - length
        while len(self._log) < length:
            blank = {
                k: np.zeros((len(self.envs), *v.shape[1:]), v.dtype) for k, v in actions.items()
            }
            self._log.appendleft(blank)
        for time, step in enumerate(islice(self._log, len(self._log) - length, None)):
            for name, array in actions.items():
                step[name][index] = array[time]


class StateKeeper(Restorer):
    """Uses the `state_dict` and `load_state_dict` of the env and of any wrappers that have them."""

    def save(self, index: int) -> dict[str, Any] | None:
        layers = list(_layers(self.envs[index]))
        return {
            "generator": self.envs[index].np_random.bit_generator.state,
            "layers": [self._save_layer(layer) for layer in layers],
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
        for layer, own in zip(_layers(env), state["layers"], strict=True):
            if _has_state_dict(layer):
                layer.load_state_dict(own)
            elif isinstance(layer, gym.wrappers.TimeLimit):
                layer._elapsed_steps = own
        generator = env.np_random.bit_generator
        if generator.state["bit_generator"] == state["generator"]["bit_generator"]:
            generator.state = state["generator"]
        return info
