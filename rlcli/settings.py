"""Typed settings: value ranges, checking with errors that name the key, and `_target_` classes."""

import dataclasses
import inspect
import pkgutil
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import msgspec
from msgspec import inspect as types

from rlcli.errors import UsageError, suggestion

_LARGEST = 1e30  # rules out infinity
Count = Annotated[int, msgspec.Meta(ge=1, le=2**53)]
Whole = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Real = Annotated[float, msgspec.Meta(ge=-_LARGEST, le=_LARGEST)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=_LARGEST)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=_LARGEST)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
PositiveShare = Annotated[float, msgspec.Meta(gt=0, le=1)]
Correlation = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Widths = tuple[Count, ...]
Auto = Literal["auto"]

TARGET = "_target_"
# What other trainers call some settings. Spelling alone would suggest the wrong ones.
_ELSEWHERE_CALLED = {
    "learning_rate": "lr",
    "total_timesteps": "steps",
    "n_envs": "num_envs",
    "n_steps": "rollout_steps",
    "net_arch": "hidden",
    "learning_starts": "warmup_steps",
    "ent_coef": "entropy_weight",
}


@typing.dataclass_transform(kw_only_default=True)
class Section:
    """A group of settings, as a frozen dataclass. Their defaults and meanings stand in YAML."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, repr=False)(cls)


S = TypeVar("S", bound=Section)


def parse(section: type[S], values: Any, prefix: str = "") -> S:
    """Check `values` against the fields of `section`."""
    if not isinstance(values, Mapping):
        raise UsageError(f"{prefix.rstrip('.')} must be a group of settings, not {values!r}.")
    fields = {field.name: field for field in dataclasses.fields(section)}
    hints = typing.get_type_hints(section, include_extras=True)
    reject_unknown(values, fields, prefix)
    for name, field in fields.items():
        if field.default is dataclasses.MISSING and name not in values:
            raise UsageError(f"The setting {prefix}{name} is missing.")
    return section(**{k: convert(v, hints[k], f"{prefix}{k}") for k, v in values.items()})


def reject_unknown(keys: Collection[str], known: Collection[str], prefix: str) -> None:
    for key in keys:
        if key not in known:
            names = [f"{prefix}{name}" for name in known]
            word = str(key).rpartition(".")[2]
            words = word, _ELSEWHERE_CALLED.get(word)
            if namesakes := [name for name in names if name.rpartition(".")[2] in words]:
                hint = f" Did you mean {' or '.join(namesakes)}?"
            elif f"{prefix}{key}" == "render":
                hint = " To watch a trained policy: rlcli eval RUN render=human"
            else:
                hint = suggestion(f"{prefix}{key}", names)
            raise UsageError(f"There is no setting {prefix}{key} in this configuration.{hint}")


def convert(value: Any, annotation: Any, key: str) -> Any:
    if inspect.isclass(annotation) and issubclass(annotation, Section):
        return parse(annotation, value, f"{key}.")
    try:
        return msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError:
        takes = _in_words(types.type_info(annotation))
        hint = suggestion(str(value), _literals(annotation))
        raise UsageError(f"{key}={value} is not valid: it takes {takes}.{hint}") from None


def _in_words(kind: types.Type) -> str:
    match kind:
        case types.UnionType():
            return ", or ".join(map(_in_words, kind.types))
        case types.LiteralType():
            return " or ".join(map(str, kind.values))
        case types.IntType() | types.FloatType():
            limits = {"above": kind.gt, "at least": kind.ge, "below": kind.lt, "at most": kind.le}
            stated = [f"{k} {v:,}" for k, v in limits.items() if v is not None and abs(v) < 1e15]
            noun = "a whole number" if isinstance(kind, types.IntType) else "a number"
            return f"{noun} ({', '.join(stated)})" if stated else noun
        case types.ListType() | types.VarTupleType():
            return f"a list like [a,b], each {_in_words(kind.item_type)}"
        case types.TupleType():
            return f"[{', '.join(map(_in_words, kind.item_types))}]"
        case types.BoolType():
            return "true or false"
        case types.NoneType():
            return "null"
        case types.StrType():
            return "text"
    return "a group like {key:value}"


def _literals(annotation: Any) -> list[str]:
    if typing.get_origin(annotation) is Literal:
        return list(typing.get_args(annotation))
    return [word for part in typing.get_args(annotation) for word in _literals(part)]


def locate(path: Any, key: str, within: Mapping[str, Any] | None = None) -> Any:
    """The object at an import path, or the one that `within` holds under that short name."""
    if not isinstance(path, str):
        raise UsageError(f"{key} must name a class by its import path, not {path!r}.")
    if within is not None and "." not in path and ":" not in path:
        for name, member in within.items():
            if name.casefold() == path.casefold():
                return member
        raise UsageError(f"{key}={path} is not known.{suggestion(path, within)}")
    try:
        return pkgutil.resolve_name(path)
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
        self.key = key
        self.factory = locate(spec.get(TARGET), f"{key}.{TARGET}")
        if not callable(self.factory):
            raise UsageError(f"{key}.{TARGET}={spec[TARGET]} is not a class.")
        self.is_ours = self.factory.__module__.startswith("rlcli.")
        self._parameters = parameters(self.factory)
        given = {name: value for name, value in spec.items() if name != TARGET}
        if not _takes_any_keyword(self.factory):
            reject_unknown(given, self._parameters, f"{key}.")
        self.options = {name: self._checked(name, value) for name, value in given.items()}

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
        for name, option in self.options.items():
            # Our own parts build a nested recipe themselves, once they know its input size.
            arguments[name] = (
                option() if isinstance(option, Recipe) and not self.is_ours else option
            )
        try:
            inspect.signature(self.factory).bind(*args, **arguments)
        except TypeError as error:
            raise UsageError(f"{self.key} cannot be built: {error}.") from None
        return self.factory(*args, **arguments)
