"""Nested settings, seen through dotted keys."""

import copy
import json
from collections.abc import Mapping
from typing import Any


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted keys that differ, with their values in `after`."""
    old, new = flatten(before), flatten(after)
    gone = {key: None for key, value in old.items() if key not in new and value != {}}
    return {key: value for key, value in new.items() if _differ(old.get(key, {}), value)} | gone


def _differ(old: Any, new: Any) -> bool:
    """As JSON would see it: NaN equals NaN, and a tuple equals a list."""
    return bool(old != new) and json.dumps(old, default=repr) != json.dumps(new, default=repr)


def updated(settings: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `settings` with `values` set at their dotted keys."""
    result = copy.deepcopy(dict(settings))
    for key, value in flatten(values).items():
        *parents, last = key.split(".")
        node = result
        for parent in parents:
            if not isinstance(node.get(parent), dict):
                node[parent] = {}
            node = node[parent]
        node[last] = value
    return result
