"""Reading what settings declare in their annotations, besides their types."""

import inspect
import typing
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from rlcli.settings import OnResume, Section
from rlcli.settings.checking import section_of
from rlcli.settings.recipe import parameters

M = TypeVar("M")


def declared(marker: type[M], owner: Callable[..., Any], prefix: str = "") -> dict[str, M]:
    """The markers of one kind, by dotted key, of a `Section` or of a constructor's arguments."""
    return {key: each for key, each in _markers(owner, prefix) if isinstance(each, marker)}


def _markers(owner: Callable[..., Any], prefix: str) -> Iterator[tuple[str, object]]:
    if inspect.isclass(owner) and issubclass(owner, Section):
        annotations = typing.get_type_hints(owner, include_extras=True)
        yield from ((prefix + name, OnResume(may_change=False)) for name in owner.fixed)
    else:
        annotations = {name: parameter.annotation for name, parameter in parameters(owner).items()}
    for name, annotation in annotations.items():
        yield from ((prefix + name, each) for each in getattr(annotation, "__metadata__", ()))
        if section := section_of(annotation):
            yield from _markers(section, f"{prefix}{name}.")
