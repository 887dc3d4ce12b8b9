"""Reading Hydra's `key=value` overrides, and applying them to plain settings."""

import functools
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from rlcli.config.writing import quoted
from rlcli.errors import UsageError
from rlcli.paths import user_path

PATH_KEYS = ("out", "init_from", "config_from", "baseline", "demos")
TEXT_KEYS = (*PATH_KEYS, "name")  # taken as typed, whatever Hydra's grammar or YAML makes of them


@functools.lru_cache(maxsize=1024)  # a sweep's jobs share most of their overrides
def parse_override(text: str) -> Override:
    key, equals, value = text.partition("=")
    if not key or not (equals or text.startswith("~")):
        raise UsageError(
            f"{text} is not a setting. Write it as key=value, with no space around the =."
        )
    if key in TEXT_KEYS and value != "null" and not re.fullmatch(r"'.*'|\".*\"", value):
        text = f"{key}={quoted(value)}"
    try:
        override = OverridesParser.create().parse_override(text)
    except HydraException as error:
        reason = str(error).splitlines()[0]
        raise UsageError(
            f"{text} cannot be read ({reason}). Quote odd text, as in \"key='a b'\"."
        ) from None
    if key in PATH_KEYS:
        user_path(str(override.value()), key)
    return override


def with_loader(override: Override, loader: Any) -> Override:
    """A copy that can expand glob(*). Parsed overrides are cached, so they must not change."""
    return replace(override, config_loader=loader)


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


def apply(override: Override, node: Any) -> None:
    """Set or delete a key within `node`. As in Hydra, dicts merge and a number indexes a list."""
    *parents, last = override.key_or_group.split(".")
    try:
        for part in parents:
            if isinstance(node, dict) and node.get(part) is None:
                node[part] = {}
            node = node[int(part) if isinstance(node, list) else part]
        key: Any = int(last) if isinstance(node, list) else last
        if override.is_delete():
            del node[key]
        else:
            old = node[key] if isinstance(node, list) else node.get(key)
            node[key] = _merged(old, override.value())
    except (LookupError, TypeError, ValueError, AttributeError):
        raise UsageError(f"{override.input_line} names nothing in this configuration.") from None


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return new
