"""Writing Python values as Hydra's `key=value` overrides."""

import os
import pkgutil
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from rlcli.errors import UsageError
from rlcli.settings.dotted import flatten


def quoted(text: str) -> str:
    from hydra.core.override_parser.types import Quote, QuotedString  # workers seldom need Hydra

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
        case _ if hasattr(value, "__qualname__"):
            return _import_path(value)
        case _ if hasattr(value, "tolist"):  # NumPy's arrays and numbers
            return written(value.tolist())
    raise UsageError(
        f"{value!r} cannot be stored in a run's config. Pass an env factory that holds it."
    )


def _import_path(value: Any, separator: str = ".") -> str:
    """A run's config stores a class or a function by its name."""
    with suppress(ImportError, AttributeError, ValueError):
        if (
            pkgutil.resolve_name(path := f"{value.__module__}{separator}{value.__qualname__}")
            == value
        ):
            return path
    raise UsageError(
        f"{value.__qualname__} cannot be imported by its name, so it cannot be stored in a run's "
        "config. Define it at the top level of a module or script."
    )


def _is_bare_word(text: str) -> bool:
    is_keyword = text.casefold() in ("null", "true", "false", "inf", "nan")
    return bool(re.fullmatch(r"[A-Za-z_][\w./-]*", text, re.ASCII)) and not is_keyword


def from_python(*groups: str | Iterable[str] | Mapping[str, Any]) -> list[str]:
    """Overrides from strings, lists of strings, and dicts with dotted or nested keys."""
    texts: list[str] = []
    for group in groups:
        if isinstance(group, Mapping):
            values = flatten(group)
            if hasattr(function := values.get("baseline"), "__qualname__"):
                values["baseline"] = _import_path(function, ":")  # with dots, it would be a folder
            texts += [f"{key}={written(value)}" for key, value in values.items()]
        else:
            texts += [group] if isinstance(group, str) else group
    return texts
