"""Reading Hydra's `key=value` overrides."""

import re
from collections.abc import Iterable
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from rlcli.config.writing import quoted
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
