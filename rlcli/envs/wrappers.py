"""Looking through an env's wrappers."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium as gym

Env = gym.Env[Any, Any]


def layers(env: Env) -> Iterator[Env]:
    """The wrappers from the outside in, and then the env itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def nested_envs(env: Env) -> list[Env]:
    """Its layers, and any envs that those hold in attributes, lists or dicts, to any depth."""
    found = [env]
    for holder in found:
        for value in vars(holder).values():
            members = list(value.values()) if isinstance(value, dict) else value
            for member in members if isinstance(members, list | tuple) else [members]:
                if isinstance(member, gym.Env) and all(member is not seen for seen in found):
                    found.append(member)
    return found


def time_limit(env: Env) -> int | None:
    limits = (layer for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit))
    return min((limit._max_episode_steps for limit in limits), default=None)


def complete_reset(env: Env) -> Env:
    """Let each layer's `reset` ignore `seed` and `options` if it lacks them: wrappers pass both."""
    for layer in layers(env):
        taken = inspect.signature(layer.reset).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in taken.values())
        if not takes_any and (lacking := {"seed", "options"} - taken.keys()):
            layer.reset = partial(_call_without, layer.reset, lacking)  # type: ignore[method-assign]
    return env


def _call_without(method: Callable[..., Any], names: set[str], *args: Any, **kwargs: Any) -> Any:
    return method(*args, **{name: value for name, value in kwargs.items() if name not in names})
