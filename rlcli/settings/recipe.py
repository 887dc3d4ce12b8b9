"""Settings that name a class by its import path, as `_target_` does."""

import inspect
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from rlcli import user_modules
from rlcli.errors import UsageError, suggestion
from rlcli.settings import TARGET
from rlcli.settings.checking import convert, reject_unknown


def locate(path: Any, key: str, within: ModuleType | None = None) -> Any:
    """The object at an import path, or the class of that short name, in any case, in `within`."""
    if not isinstance(path, str):
        raise UsageError(f"{key} must name a class by its import path, not {path!r}.")
    if within is not None and "." not in path and ":" not in path:
        names = {name.casefold(): name for name in vars(within) if name[0].isupper()}
        if path.casefold() not in names:
            raise UsageError(f"{key}={path} is not known.{suggestion(path, names.values())}")
        return getattr(within, names[path.casefold()])
    try:
        return user_modules.resolve(path)
    except UsageError:
        raise
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"{key}={path} cannot be imported: {error}.") from error


def parameters(factory: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The named parameters of `factory`, with those that a class hands on to its base classes."""
    bases = factory.__mro__[1:-2] if inspect.isclass(factory) else ()
    found: dict[str, inspect.Parameter] = {}
    owners: list[Callable[..., Any]] = [factory, *bases]
    for owner in owners:
        own = inspect.signature(owner).parameters.values()
        found = {p.name: p for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)} | found
        if not any(p.kind is p.VAR_KEYWORD for p in own):
            break
    return found


def _takes_any_keyword(factory: Callable[..., Any]) -> bool:
    """Whether `**kwargs` may take names that we cannot see. Heads only hand theirs on to `Head`."""
    bases = getattr(factory, "__mro__", ())
    return not any(base.__module__.startswith("rlcli.") for base in bases) and any(
        p.kind is p.VAR_KEYWORD for p in inspect.signature(factory).parameters.values()
    )


class Recipe:
    """A `_target_` with its settings, checked now and built when the sizes are known."""

    def __init__(self, spec: Mapping[str, Any], key: str) -> None:
        self.spec, self.key = spec, key
        self.factory = locate(spec.get(TARGET), f"{key}.{TARGET}")
        if not callable(self.factory):
            raise UsageError(f"{key}.{TARGET}={spec[TARGET]} is not a class.")
        self.is_ours = self.factory.__module__.startswith("rlcli.")
        self._parameters = parameters(self.factory)
        given = {name: value for name, value in spec.items() if name != TARGET}
        if not _takes_any_keyword(self.factory):
            reject_unknown(given, self._parameters, f"{key}.")
        self.options = {name: self._checked(name, value) for name, value in given.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe, (self.spec, self.key)  # annotations cannot be pickled

    @classmethod
    def of(cls, spec: str | Mapping[str, Any], key: str) -> "Recipe":
        """From a bare import path, too."""
        return cls({TARGET: spec} if isinstance(spec, str) else spec, key)

    def _checked(self, name: str, value: Any) -> Any:
        """In our own classes, a setting of type Any is one that takes a module."""
        key, is_typed = f"{self.key}.{name}", self.is_ours and name in self._parameters
        if is_typed and (annotation := self._parameters[name].annotation) is not Any:
            return convert(value, annotation, key)
        if isinstance(value, Mapping) and TARGET in value:
            return Recipe(value, key)
        if is_typed and value is not None:
            raise UsageError(f"{key}={value} is not valid: name its class with {key}.{TARGET}=PATH")
        return value

    def defaults(self) -> dict[str, Any]:
        """The settings that were not given, where their default values are plain data."""
        return {
            name: list(p.default) if p.default == () else p.default
            for name, p in self._parameters.items()
            if name not in self.options
            and p.kind is p.KEYWORD_ONLY  # the others are sizes, which are offered
            and (p.default in (None, ()) or type(p.default) in (bool, int, float, str))
        }

    def __call__(self, *args: Any, **offered: Any) -> Any:
        """Build it, passing those of the `offered` arguments that it asks for by name."""
        arguments = {name: value for name, value in offered.items() if name in self._parameters}
        arguments |= self.options
        if not self.is_ours:  # ours build a nested recipe themselves, once they know its input size
            arguments |= {k: v() for k, v in self.options.items() if isinstance(v, Recipe)}
        try:
            inspect.signature(self.factory).bind(*args, **arguments)
        except TypeError as error:
            raise UsageError(f"{self.key} cannot be built: {error}.") from None
        return self.factory(*args, **arguments)
