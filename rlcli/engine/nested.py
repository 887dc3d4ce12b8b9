"""Walking the dicts, lists and tuples in which steps and operators pass their tensors."""

from collections.abc import Callable
from types import UnionType
from typing import Any


def map_leaves(kind: type | UnionType, function: Callable[[Any], Any], nested: Any) -> Any:
    """A copy of `nested` in which `function` is applied to each leaf of type `kind`."""
    if isinstance(nested, kind):
        return function(nested)
    if isinstance(nested, dict):
        return {key: map_leaves(kind, function, item) for key, item in nested.items()}
    if isinstance(nested, list | tuple):
        items = [map_leaves(kind, function, item) for item in nested]
        return getattr(nested, "_make", type(nested))(items)  # a named tuple has `_make`
    return nested


def leaves(kind: type | UnionType, nested: Any) -> list[Any]:
    """The leaves of type `kind`, in order."""
    found: list[Any] = []
    map_leaves(kind, found.append, nested)
    return found
