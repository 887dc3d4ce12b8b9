"""Hydra's `key=value` overrides: reading them, and writing them from Python values."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from rlcli.config.dotted import flatten
from rlcli.errors import UsageError

# Under these, any key may be set: whatever they go to checks them.
OPEN_KEYS = re.compile(r"(env\.kwargs|eval\.env|algo\.optimizer_options)(\..+)?|(head|encoder)\..+")
# These hold paths and names, which are taken as typed, whatever Hydra's grammar makes of them.
_TEXT_KEYS = ("out", "name", "init_from", "config_from")


def parse_override(text: str) -> Override:
    key, equals, value = text.partition("=")
    if not key or not (equals or text.startswith("~")):
        raise UsageError(
            f"{text} is not a setting. Write it as key=value, with no space around the =."
        )
    if key in _TEXT_KEYS and value != "null" and not re.fullmatch(r"'.*'|\".*\"", value):
        text = f"{key}={quoted(value)}"
    try:
        return OverridesParser.create().parse_override(text)
    except HydraException as error:
        reason = str(error).splitlines()[0]
        raise UsageError(
            f"{text} cannot be read ({reason}). Quote odd text, as in \"key='a b'\"."
        ) from None


def single(override: Override) -> Override:
    if override.is_sweep_override():
        raise UsageError(
            f"{override.input_line} lists several values. "
            "Write a list as [a,b], or sweep with rlcli train -m."
        )
    return override


def values_of(texts: Iterable[str]) -> dict[str, Any]:
    """Overrides as dotted keys and plain values."""
    overrides = [single(parse_override(text)) for text in texts]
    for override in overrides:
        if override.is_delete():
            raise UsageError(f"{override.input_line}: a setting cannot be removed here, only set.")
    return {override.key_or_group: override.value() for override in overrides}


def quoted(text: str) -> str:
    return str(QuotedString(text, Quote.single).with_quotes())


def written(value: Any) -> str:
    """`value` in Hydra's grammar."""
    match value:
        case None | bool():
            return {None: "null", True: "true", False: "false"}[value]
        case int() | float():
            return str(value)
        case str() if _is_bare_word(value):
            return value
        case str() | os.PathLike():
            return quoted(os.fspath(value))
        case list() | tuple():
            return f"[{','.join(map(written, value))}]"
        case Mapping():
            return f"{{{','.join(f'{key}:{written(item)}' for key, item in value.items())}}}"
        case _ if hasattr(value, "tolist"):  # NumPy's arrays and numbers
            return written(value.tolist())
        case _ if hasattr(value, "__qualname__") and "<" not in value.__qualname__:
            return f"{value.__module__}.{value.__qualname__}"
    raise UsageError(
        f"{value!r} cannot be stored in a run's config. Pass an env factory that holds it."
    )


def _is_bare_word(text: str) -> bool:
    is_keyword = text.casefold() in ("null", "true", "false", "inf", "nan")
    return bool(re.fullmatch(r"[A-Za-z_][\w./-]*", text, re.ASCII)) and not is_keyword


def from_python(*groups: str | Iterable[str] | Mapping[str, Any]) -> list[str]:
    """Overrides from strings, lists of strings, and dicts with dotted or nested keys."""
    texts: list[str] = []
    for group in groups:
        if isinstance(group, Mapping):
            texts += [f"{key}={written(value)}" for key, value in flatten(group).items()]
        else:
            texts += [group] if isinstance(group, str) else group
    return texts
