"""What a Python script has changed that an env depends on, for a worker process to repeat."""

import importlib
import io
import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlcli.envs.wrappers import AnyEnv, nested_envs
from rlcli.user_modules import finder

_MAX_ARRAY_BYTES = 2**28
_MAX_WATCHED_ARRAY_BYTES = 2**20  # these are pickled twice for each call of a callback
# After `from random import choice`, a copy would no longer follow the seeds.
_GLOBAL_GENERATORS = {id(module.random.__self__) for module in (random, np.random)}
_is_library = cache(finder.is_library)

Pickles = dict[tuple[str, str, str], bytes]  # by module, class or function, and attribute


class ScriptState:
    """Env ids that were registered, and values in the user's modules: `maze.LEVEL = 3`.

    What envs themselves change is left out, since it may be the state of their simulator.
    """

    def __init__(self, maker: object) -> None:
        self._maker = {("", ""): maker}  # its attributes carry what `__main__` defines
        self._initial = _pickles(_owners(), _MAX_ARRAY_BYTES)
        self._specs: list[EnvSpec] = []
        self.changes: Pickles = {}  # those made while `watching`

    def note_registrations(self, env: AnyEnv) -> None:
        """Remember the ids that went into `env`, as a factory may call `gymnasium.make`."""
        ids = {spec.id for layer in nested_envs(env) if (spec := layer.unwrapped.spec)}
        self._specs = [with_creator(gym.registry[name]) for name in ids & gym.registry.keys()]

    @contextmanager
    def watching(self) -> Iterator[None]:
        before = _pickles(_owners() | self._maker, _MAX_WATCHED_ARRAY_BYTES)
        yield
        after = _pickles(_owners() | self._maker, _MAX_WATCHED_ARRAY_BYTES)
        self.changes |= after.items() - before.items()

    def restore(self) -> None:
        for spec in self._specs:
            gym.registry.setdefault(spec.id, spec)
        # The env may import some of its modules only once it is made.
        needed = finder.files({module for module, _ in _owners()})
        for module in needed.keys() & {module for module, _, _ in self._initial}:
            importlib.import_module(module)
        self.apply(self._initial)
        self._initial = {}

    def apply(self, values: Pickles) -> None:
        owners = _owners() | self._maker
        current = _pickles(owners, _MAX_ARRAY_BYTES) if values else {}
        for key, data in values.items():
            if key[:2] in owners and current.get(key) != data:
                with suppress(AttributeError):  # an enum's members cannot be set
                    setattr(owners[key[:2]], key[2], pickle.loads(data))


def with_creator(spec: EnvSpec) -> EnvSpec:
    """`spec` with its entry point imported. A worker could not import one from `__main__`."""
    field = "entry_point" if spec.entry_point else "vector_entry_point"
    entry = getattr(spec, field)
    creator: Any = load_env_creator(entry) if isinstance(entry, str) else entry
    return replace(spec, **{field: creator})


def _owners() -> dict[tuple[str, str], Any]:
    """The user's modules, and the classes and functions that they define."""
    owners: dict[tuple[str, str], Any] = {}
    for path, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if path == "__main__" or not file or _is_library(file):
            continue
        owners[path, ""], members = module, list(vars(module).values())
        for member in members:
            is_code = issubclass(type(member), FunctionType | type) and member.__module__ == path
            if is_code and (key := (path, member.__qualname__)) not in owners:
                owners[key] = member
                members += vars(member).values()
    return owners


def _pickles(owners: dict[tuple[str, str], Any], max_array_bytes: int) -> Pickles:
    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            is_large = hasattr(type(value), "nbytes") and value.nbytes > max_array_bytes
            if is_large or id(value) in _GLOBAL_GENERATORS:
                raise pickle.PicklingError
            return super().reducer_override(value)

    pickles = {}
    for path, owner in owners.items():
        for name, value in _attributes(owner):
            with suppress(Exception):  # a lock or a connection: the worker makes its own
                Pickler(stream := io.BytesIO()).dump(value)
                pickles[*path, name] = stream.getvalue()
    return pickles


def _attributes(owner: Any) -> list[tuple[str, Any]]:
    if isinstance(owner, FunctionType):  # a default may be the module's config object
        return [(name, getattr(owner, name)) for name in ("__defaults__", "__kwdefaults__")]
    return [
        (name, value)
        for name, value in vars(owner).items()
        if not name.startswith("__") and type(value) not in (ModuleType, ScriptState)
    ]
