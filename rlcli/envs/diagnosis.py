"""Finding out why an env cannot be used: another API, or a setting that the user typed."""

import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from itertools import chain
from typing import Any, cast

from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from rlcli.envs.script_state import with_creator
from rlcli.errors import RunError, UsageError
from rlcli.settings import TARGET
from rlcli.settings.checking import reject_unknown
from rlcli.settings.recipe import parameters
from rlcli.settings.schema import EnvSettings


def wrong_api(name: str, evidence: str, env: Any = None) -> UsageError:
    """The refusal of an env, or env class, that does not follow Gymnasium's API."""
    kind = env if isinstance(env, type) else type(env)
    homes = [name, *(base.__module__ for base in kind.__mro__)]
    if hasattr(env, "possible_agents") or any(home.startswith("pettingzoo.") for home in homes):
        return UsageError(
            f"{name} is a multi-agent (PettingZoo) env, and rlcli trains a single agent. "
            "Wrap it in a gymnasium.Env that plays one agent and scripts the others."
        )
    if isinstance(env, VectorEnv):
        return UsageError(f"{name} does not follow Gymnasium's VectorEnv API: {evidence}.")
    if issubclass(kind, VectorEnv):
        return UsageError(f"{name} is a vector env, so register it as a vector_entry_point.")
    if hasattr(env, "step_async"):
        return UsageError(
            f"{name} is a vector env of another library. Name a single env, and set the count "
            "with env.num_envs, or wrap it in a gymnasium.vector.VectorEnv."
        )
    return UsageError(
        f"{name} does not follow the Gymnasium API: {evidence}. To update an old Gym env:\n"
        "  subclass gymnasium.Env, and use gymnasium.spaces and gymnasium.register;\n"
        "  let reset(self, *, seed=None, options=None) return (observation, info);\n"
        "  let step return (observation, reward, terminated, truncated, info)."
    )


def exited(name: str, stop: SystemExit) -> RunError:
    code = "" if stop.code is None else repr(stop.code)
    return RunError(f"{name} called sys.exit({code}) {_origin(stop)}.")


def catching_exit[Method: Callable[..., Any]](method: Method) -> Method:
    """Turn an env's sys.exit() into a RunError. It would end the command as if all were well."""

    @wraps(method)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except SystemExit as stop:
            raise exited(self.settings.id, stop) from stop

    return cast(Method, guarded)


def explain(
    error: Exception, source: Any, settings: EnvSettings, probe: Callable[[EnvSettings], object]
) -> None:
    """Raise a UsageError if the cause of `error` is old Gym or a setting.

    A setting is the cause if `probe` passes without it, or if the error quotes it.
    """
    if isinstance(error, ModuleNotFoundError) and error.name == "gym":
        raise wrong_api(settings.id, "it imports gym") from error
    if isinstance(error, UsageError | RunError | NameError | SyntaxError | ImportError):
        return  # explained already, or a bug, even if only one setting reaches it
    if isinstance(error, TypeError):
        spec = with_creator(source) if isinstance(source, EnvSpec) else None
        creator = (spec.entry_point or spec.vector_entry_point) if spec else source
        _explain_call(error, creator, settings)

    def passes(without: EnvSettings) -> bool:
        with suppress(Exception):
            probe(without)
            return True
        return False

    cause = error.__cause__ or error  # Gymnasium adds all arguments to a TypeError's text
    texts = {key: value for key, value in settings.kwargs.items() if isinstance(value, str)}
    quoted = (f"env.kwargs.{key}={text}" for key, text in texts.items() if repr(text) in str(cause))
    for typed in chain((name for name, rest in _omissions(settings) if passes(rest)), quoted):
        raise UsageError(
            f"{settings.id} fails with {typed}:\n  {type(cause).__name__}: {cause}\n"
            f"  raised {_origin(cause)}"
        ) from error


def _explain_call(error: TypeError, creator: Any, settings: EnvSettings) -> None:
    """Raise a UsageError if `error` comes of an unknown or missing argument, or a wrong class."""
    if "gymnasium.Env" in str(error):
        raise wrong_api(settings.id, "it is not a gymnasium.Env", creator) from error
    taken, given = parameters(creator), settings.kwargs
    unexpected = [key for key in given if f"unexpected keyword argument '{key}'" in str(error)]
    reject_unknown(unexpected, taken, "env.kwargs.")
    missing = re.search(r"missing \d+ required \S+ arguments?: '(\w+)'", str(error))
    required = {name for name, parameter in taken.items() if parameter.default is parameter.empty}
    if missing and missing[1] in required - given.keys():
        raise UsageError(f"{settings.id} needs env.kwargs.{missing[1]}=VALUE.") from error


def _origin(error: BaseException) -> str:
    places = traceback.extract_tb(error.__traceback__)[-1:]
    return "".join(f"in {place.name} ({place.filename}, line {place.lineno})" for place in places)


def _omissions(settings: EnvSettings) -> Iterator[tuple[str, EnvSettings]]:
    """Each setting that may be at fault, with the settings without it; lastly all at once.

    A wrapper of the user's own stays, since its errors are bugs unless an argument causes them.
    """
    names, kept = [], []
    for key, value in settings.kwargs.items():
        names.append(f"env.kwargs.{key}={value}")
        yield names[-1], replace(settings, kwargs=_without(settings.kwargs, key))
    for index, wrapper in enumerate(settings.wrappers):
        spec = {TARGET: wrapper} if isinstance(wrapper, str) else wrapper
        before, after = settings.wrappers[:index], settings.wrappers[index + 1 :]
        for key, value in _without(spec, TARGET).items():
            names.append(f"{key}={value} for {spec[TARGET]} in env.wrappers")
            yield names[-1], replace(settings, wrappers=[*before, _without(spec, key), *after])
        if is_gymnasiums(wrapper):
            names.append(f"{spec[TARGET]} in env.wrappers")
            yield names[-1], replace(settings, wrappers=[*before, *after])
        else:
            kept.append(wrapper)
    if len(names) > 1:
        yield ", ".join(names), replace(settings, kwargs={}, wrappers=kept)


def is_gymnasiums(wrapper: str | dict[str, Any]) -> bool:
    return str(wrapper if isinstance(wrapper, str) else wrapper[TARGET]).startswith("gymnasium.")


def _without(values: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name != key}
