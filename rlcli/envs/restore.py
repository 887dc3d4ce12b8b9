"""Bringing envs back to a saved moment, without pickling them."""

from collections import deque
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from rlcli.envs.builtin import FreshWorld
from rlcli.envs.frames import each_action
from rlcli.envs.wrappers import AnyEnv, Env, layers
from rlcli.spaces import Arrays, Spaces

MAX_LOGGED_STEPS = 100_000  # an episode longer than this starts afresh on resume

# Gymnasium's wrappers that hold nothing that matters to training, besides TimeLimit's count,
_STATELESS = {
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"),
    *("ClipAction", "RescaleAction", "DiscretizeAction", "ClipReward", "FlattenObservation"),
    *("FilterObservation", "RescaleObservation", "ReshapeObservation", "DtypeObservation"),
    *("DiscretizeObservation", "GrayscaleObservation", "ResizeObservation"),
    *("ArrayConversion", "NumpyToTorch", "JaxToNumpy", "JaxToTorch"),
}
# and those that carry nothing from one episode into the next.
_EPISODIC = {"StickyAction", "TimeAwareObservation", "FrameStackObservation", "DelayObservation"}


def choose_method(env: AnyEnv) -> Literal["state_dict", "replay", "never"]:
    """What `env.restore=auto` means for this env."""
    *wrappers, core = layers(env)
    stateful = [w for w in wrappers if not (_is_among(w, _STATELESS) or type(w) is FreshWorld)]
    if all(map(_has_state_dict, [core, *stateful])):
        return "state_dict"
    # A user's env may drive hardware or hide state, so it is replayed only on request.
    is_simulator = type(core).__module__.startswith("gymnasium.envs.")
    return "replay" if is_simulator and all(_is_among(w, _EPISODIC) for w in stateful) else "never"


def _is_among(wrapper: AnyEnv, names: set[str]) -> bool:
    return type(wrapper).__module__.startswith("gymnasium.") and type(wrapper).__name__ in names


def _has_state_dict(layer: AnyEnv) -> bool:
    return hasattr(layer, "state_dict") and hasattr(layer, "load_state_dict")


def save_layers(env: AnyEnv) -> dict[str, Any]:
    """The `state_dict` of the env, and of any wrappers that have one."""

    def save(layer: Any) -> Any:
        if _has_state_dict(layer):
            return layer.state_dict()
        return layer._elapsed_steps if isinstance(layer, gym.wrappers.TimeLimit) else None

    return {"generator": env.np_random.bit_generator.state, "layers": list(map(save, layers(env)))}


def load_layers(env: AnyEnv, state: dict[str, Any]) -> None:
    layer: Any
    for layer, own in zip(layers(env), state["layers"], strict=True):
        if _has_state_dict(layer):
            layer.load_state_dict(own)
        elif isinstance(layer, gym.wrappers.TimeLimit):
            layer._elapsed_steps = own
    generator = env.np_random.bit_generator
    if generator.state["bit_generator"] == state["generator"]["bit_generator"]:
        generator.state = state["generator"]


class ActionLog:
    """Keeps each running episode's starting point and its actions, to play them again."""

    def __init__(self, envs: list[Env], spaces: Spaces) -> None:
        self._envs, self._spaces = envs, spaces
        self._starts: list[Any] = [None] * len(envs)  # a seed, or the generator's state
        # By env, step, part and env again: the envs share one copy of each step's actions.
        self._steps = [deque[dict[str, Any]](maxlen=MAX_LOGGED_STEPS + 1) for _ in envs]

    def before_reset(self, index: int, seed: int | None) -> None:
        generator = self._envs[index].np_random.bit_generator
        self._starts[index] = generator.state if seed is None else seed
        self._steps[index].clear()

    def before_step(self, actions: Arrays) -> None:
        step = {name: array.copy() for name, array in actions.items()}
        for steps in self._steps:
            steps.append(step)

    def save(self, index: int) -> dict[str, Any] | None:
        if len(steps := self._steps[index]) > MAX_LOGGED_STEPS:
            return None
        names = (part.name for part in self._spaces.action_parts)
        actions = {name: np.array([step[name][index] for step in steps]) for name in names}
        return {"start": self._starts[index], "actions": actions}

    def replay(self, index: int, state: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Play a saved episode. Return its last observation, and the info of its reset."""
        env, start, actions = self._envs[index], state["start"], state["actions"]
        if isinstance(start, dict):
            env.np_random.bit_generator.state = start
        obs, info = env.reset(seed=None if isinstance(start, dict) else start)
        self._starts[index] = start
        self._steps[index].clear()
        for time, action in enumerate(each_action(self._spaces, actions)):
            obs, *_ = env.step(action)
            self._steps[index].append({name: {index: actions[name][time]} for name in actions})
        return obs, info
