"""What a Python script has changed that an env depends on, for a worker process to repeat."""

import pickle
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlcli.envs.wrappers import Env, nested_envs

_MAX_SIZE = 100_000  # larger data is not worth a copy in every process
_NOT_USERS = "rlcli", "__main__"  # cloudpickle sends what an env needs of the latter


class ScriptState:
    """Env ids that were registered, and plain data in the user's modules: `maze.LEVEL = 3`."""

    def __init__(self) -> None:
        self._values = {key: data for key, _, data in _plain_data()}
        self._specs: list[EnvSpec] = []

    def note_registrations(self, env: Env) -> None:
        """Remember the ids that went into `env`, as a factory may call `gymnasium.make`."""
        ids = {spec.id for layer in nested_envs(env) if (spec := layer.unwrapped.spec)}
        self._specs = [with_creator(gym.registry[name]) for name in ids & gym.registry.keys()]

    def restore(self) -> None:
        for spec in self._specs:
            gym.registry.setdefault(spec.id, spec)
        for key, owner, data in list(_plain_data()):
            if self._values.get(key, data) != data:
                setattr(owner, key[-1], pickle.loads(self._values[key]))


def with_creator(spec: EnvSpec) -> EnvSpec:
    """`spec` with its entry point imported. A worker could not import one from `__main__`."""
    entry: Any = spec.entry_point
    creator: Any = load_env_creator(entry) if isinstance(entry, str) else entry
    return replace(spec, entry_point=creator)


def _plain_data() -> Iterator[tuple[tuple[str, ...], Any, bytes]]:
    """The path, owner and pickle of each public value in the user's modules and their classes."""
    for path, module in list(sys.modules.items()):
        file, top = getattr(module, "__dict__", {}).get("__file__"), path.partition(".")[0]
        if not file or "-packages" in file or top in sys.stdlib_module_names or top in _NOT_USERS:
            continue
        classes = [c for c in vars(module).values() if isinstance(c, type) and c.__module__ == path]
        owner: Any
        for owner in module, *classes:
            for name, value in vars(owner).items():
                if not name.startswith("_") and _is_plain(value):
                    yield (path, owner.__name__, name), owner, pickle.dumps(value)


def _is_plain(value: Any, depth: int = 5) -> bool:
    if type(value) in (list, tuple, dict) and depth and len(value) <= _MAX_SIZE:
        members = value.items() if isinstance(value, dict) else value
        return all(_is_plain(member, depth - 1) for member in members)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype != object and value.size <= _MAX_SIZE
    return value is None or type(value) in (bool, int, float, str)
