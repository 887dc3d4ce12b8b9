"""Checking values against their settings' types, with errors that name the key."""

import dataclasses
import inspect
import typing
from collections.abc import Collection, Mapping
from typing import Any, Literal

import msgspec
from msgspec import inspect as types

from rlcli.errors import UsageError, suggestion
from rlcli.settings import Section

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


def parse[S: Section](section: type[S], values: Any, prefix: str = "") -> S:
    """Check `values` against the fields of `section`."""
    if not isinstance(values, Mapping):
        raise UsageError(f"{prefix.rstrip('.')} must be a group of settings, not {values!r}.")
    fields = {field.name: field for field in dataclasses.fields(section)}
    hints = typing.get_type_hints(section, include_extras=True)
    reject_unknown(values, fields, prefix)
    for name, field in fields.items():
        if field.default is field.default_factory is dataclasses.MISSING and name not in values:
            raise UsageError(f"The setting {prefix}{name} is missing.")
    return section(**{k: convert(v, hints[k], f"{prefix}{k}") for k, v in values.items()})


def reject_unknown(keys: Collection[str], known: Collection[str], prefix: str) -> None:
    for key in keys:
        if key not in known:
            names = [f"{prefix}{name}" for name in known]
            word = str(key).rpartition(".")[2]
            words = word, _ELSEWHERE_CALLED.get(word)
            if namesakes := [name for name in names if name.rpartition(".")[2] in words]:
                hint = f" Did you mean {' or '.join(sorted(namesakes))}?"
            elif f"{prefix}{key}" == "render":
                hint = " To watch a trained policy: rlcli eval RUN render=human"
            else:
                hint = suggestion(f"{prefix}{key}", names)
            raise UsageError(f"There is no setting {prefix}{key} in this configuration.{hint}")


def section_of(annotation: Any) -> type[Section] | None:
    """The group of settings that `annotation` names, if it names one."""
    kind = typing.get_args(annotation)[0] if hasattr(annotation, "__metadata__") else annotation
    return kind if inspect.isclass(kind) and issubclass(kind, Section) else None


def convert(value: Any, annotation: Any, key: str) -> Any:
    if section := section_of(annotation):
        return parse(section, value, f"{key}.")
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
