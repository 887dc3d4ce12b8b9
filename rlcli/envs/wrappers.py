"""Looking through an env's wrappers."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from rlcli.spaces import as_array

Env = gym.Env[Any, Any]
AnyEnv = Env | VectorEnv


def layers(env: AnyEnv) -> Iterator[AnyEnv]:
    """The wrappers from the outside in, and then the env itself."""
    while isinstance(env, gym.Wrapper | VectorWrapper):
        yield env
        env = env.env
    yield env


def nested_envs(env: AnyEnv) -> list[AnyEnv]:
    """Its layers, and any envs that those hold in attributes, lists or dicts, to any depth."""
    found, seen = [env], {id(env)}
    for holder in found:
        for value in vars(holder).values():
            members = list(value.values()) if isinstance(value, dict) else value
            for member in members if isinstance(members, list | tuple) else [members]:
                if isinstance(member, gym.Env | VectorEnv) and id(member) not in seen:
                    seen.add(id(member))
                    found.append(member)
    return found


def time_limit(env: AnyEnv) -> int | None:
    if isinstance(env, VectorEnv):
        own = getattr(env.unwrapped, "max_episode_steps", None)
        return own if isinstance(own, int) else getattr(env.spec, "max_episode_steps", None)
    limits = (layer for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit))
    return min((limit._max_episode_steps for limit in limits), default=None)


def picture(env: AnyEnv) -> np.ndarray:
    """What the env renders; of a vector env that renders each of its envs, the first."""
    drawn: Any = env.render()
    is_batch = isinstance(drawn, list | tuple) or getattr(drawn, "ndim", 0) == 4
    return as_array(drawn[0] if isinstance(env, VectorEnv) and is_batch else drawn)


def complete_reset(env: AnyEnv) -> AnyEnv:
    """Let each layer's `reset` ignore `seed` and `options` if it lacks them: wrappers pass both."""
    for layer in layers(env):
        taken = inspect.signature(layer.reset).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in taken.values())
        takes_any |= isinstance(layer, VectorEnv)  # whose `options` say which envs to reset
        if not takes_any and (lacking := {"seed", "options"} - taken.keys()):
            layer.reset = partial(_call_without, layer.reset, lacking)  # type: ignore[method-assign]
    return env


def _call_without(method: Callable[..., Any], names: set[str], *args: Any, **kwargs: Any) -> Any:
    return method(*args, **{name: value for name, value in kwargs.items() if name not in names})
