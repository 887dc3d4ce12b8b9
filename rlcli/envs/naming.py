"""From the name that a user typed to an env's registry entry or class."""

import importlib
import importlib.util
import re
import sys
import warnings
from collections.abc import Callable
from importlib.metadata import entry_points
from inspect import isfunction
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from rlcli import user_modules
from rlcli.envs.diagnosis import wrong_api
from rlcli.errors import UsageError, missing_extra, suggestion
from rlcli.settings.recipe import parameters
from rlcli.settings.schema import EnvSettings

Source = EnvSpec | Callable[..., Any]

# For each family of envs: where their code lives, the module they need, and our extra for it.
_FAMILIES = {
    "MuJoCo": ("gymnasium.envs.mujoco", "mujoco", "mujoco"),
    "Box2D": ("gymnasium.envs.box2d", "Box2D", "box2d"),
    "Atari": ("ale_py", "cv2", "atari"),
}
for _name in "CartPole", "Pendulum":
    gym.register(f"rlcli/{_name}-v1", vector_entry_point=f"rlcli.envs.tensor_classics:{_name}")

_LOOKS_LIKE_ATARI = re.compile(r"ale/|.*noframeskip|(pong|breakout)(-v\d)?$", re.IGNORECASE)


def find(name: str) -> tuple[str, Source]:
    """The env's full name, to record in the run, and what makes it."""
    module_name, _, local_name = name.rpartition(":")
    if name.endswith(".py") or re.search(r"\.py$|/|^\.", module_name):
        path, wanted = (module_name, local_name) if module_name else (name, "EnvClass")
        dotted = path.removesuffix(".py").replace("/", ".").lstrip(".")
        raise UsageError(f"env={name} names a file. Name its module instead: env={dotted}:{wanted}")
    if not module_name:
        spec = _registered(name) or _atari_game(name)
        if spec is None:
            raise _unregistered(name)
        return spec.id, spec
    module = _import(module_name, name)
    if callable(factory := getattr(module, local_name, None)):
        return name, factory
    if spec := _registered(local_name) or _registered_on_request(module, local_name):
        return f"{module_name}:{spec.id}", spec
    if module_name.partition(".")[0] == "pettingzoo":
        raise wrong_api(name, "")
    hint = suggestion(local_name, [*vars(module), *gym.registry])
    for call in _registering_functions(module):
        hint += f" If {call}() registers it, call that in a module of yours, and name that module."
    if sys.modules.get("gym"):
        hint += " An env that is registered with the old gym needs gymnasium.register instead."
    raise UsageError(
        f"env={name}: {module_name} has no class or registered env {local_name}.{hint}"
    )


def _registered_on_request(module: ModuleType, name: str) -> EnvSpec | None:
    """Packages such as MinAtar register nothing until their `register_envs()` is called."""
    package = module.__name__.partition(".")[0]
    plugins = entry_points(group="gymnasium.envs")
    hooks = {plugin.load() for plugin in plugins if plugin.module.partition(".")[0] == package}
    for hook in filter(callable, hooks | {_registering_functions(module).get("register_envs")}):
        with warnings.catch_warnings(action="ignore"):  # about ids that are registered again
            hook()
    return _registered(name)


def _registering_functions(module: ModuleType) -> dict[str, Any]:
    named = {name: value for name, value in vars(module).items() if name.startswith("register")}
    return {k: f for k, f in named.items() if isfunction(f) and f is not vars(gym).get(k)}


def _unregistered(name: str) -> UsageError:
    namespace, slash, _ = name.partition("/")
    if slash and not any(key.lower().startswith(f"{namespace.lower()}/") for key in gym.registry):
        plugins = entry_points(group="gymnasium.envs", name=namespace)
        package = next((plugin.module for plugin in plugins), namespace.lower())
        return UsageError(
            f"env={name} is not a registered env, and nothing has registered any {namespace} env. "
            f"Install their package and name it too, as in env={package}:{name}"
        )
    known = {*gym.registry, *(spec.name for spec in gym.registry.values())}
    newest = _registered(re.sub(r"-v\d+$", "", name))
    hint = f" Did you mean {newest.id}?" if newest else suggestion(name, known)
    if dotted := re.fullmatch(r"([\w.]+)\.([A-Za-z_]\w*)", name):
        hint = f" Did you mean {dotted[1]}:{dotted[2]}?"
    atari = "" if "ale_py" in sys.modules else " Atari games need rlcli's atari extra."
    return UsageError(
        f"env={name} is not a registered env.{hint} Name a package's env as package:EnvId, "
        f"and your own as module:EnvClass.{atari}"
    )


def entry_point(source: Source) -> str:
    """Where a registered env's code lives. It is empty for a class or a factory."""
    return (
        str(source.entry_point or source.vector_entry_point) if isinstance(source, EnvSpec) else ""
    )


def is_builtin(source: Source) -> bool:
    return entry_point(source).startswith(("gymnasium.envs.", "ale_py."))


def takes_count(source: Source, settings: EnvSettings) -> bool:
    """Whether `source` is to be made as a vector env, with `num_envs`."""
    if isinstance(source, type):
        return issubclass(source, VectorEnv) and "num_envs" in parameters(source)
    if not isinstance(source, EnvSpec):
        return "num_envs" in parameters(source)
    if source.vector_entry_point is None or source.entry_point is None:
        return source.entry_point is None
    suits = settings.vectorizer == "auto" and settings.num_envs > 1 and not settings.wrappers
    return (suits or settings.vectorizer == "native") and not is_builtin(source)


def family(source: Source) -> str | None:
    homes = _FAMILIES.items()
    return next((name for name, (home, *_) in homes if entry_point(source).startswith(home)), None)


def require_installed(name: str, source: Source) -> None:
    creator = getattr(source, "entry_point", None)
    if getattr(creator, "__module__", None) == "gymnasium.envs":  # it only raises an ImportError
        newest = _registered(re.sub(r"-v\d+$", "", name))
        hint = f" Use {newest.id}." if newest and newest.id != name else ""
        raise UsageError(f"env={name} is no longer part of Gymnasium.{hint}")
    if kind := family(source):
        _, module, extra = _FAMILIES[kind]
        if importlib.util.find_spec(module) is None:
            raise missing_extra(extra, f"env={name}")


def _registered(name: str) -> EnvSpec | None:
    """An exact id, or else the newest version of that name, in any case and namespace."""
    if name in gym.registry:
        return gym.registry[name]
    wanted = name.casefold()
    matches = [
        spec
        for spec in gym.registry.values()
        if wanted
        in (spec.id.casefold(), spec.name.casefold(), f"{spec.namespace}/{spec.name}".casefold())
    ]
    return max(matches, key=_precedence, default=None)


def _precedence(spec: EnvSpec) -> tuple[bool, bool, int]:
    """Blackjack is not ALE's, Pendulum is not phys2d's, and Pong is ALE/Pong-v5, not Pong-v4."""
    is_plain = spec.namespace is None and family(spec) != "Atari"
    return is_plain, spec.namespace == "ALE", spec.version or 0


def _atari_game(name: str) -> EnvSpec | None:
    try:
        importlib.import_module("ale_py")  # which registers the games
    except ModuleNotFoundError:
        if _LOOKS_LIKE_ATARI.match(name):
            raise missing_extra("atari", f"env={name}") from None
        return None
    return _registered(name)


def _import(module_name: str, env_name: str) -> Any:
    try:
        return user_modules.import_module(env_name)
    except ModuleNotFoundError as error:
        if error.name == "gym":
            raise wrong_api(env_name, "it imports gym") from error
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # the user's module was found, and failed
        raise UsageError(
            f"env={env_name}: there is no module {module_name}, "
            "either in this folder or among the installed packages."
        ) from error
