"""What a setting's annotation says: its type and range, whether a resumed run may change it, and
when it has no effect."""

import dataclasses
import typing
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import msgspec

_LARGEST = 1e30  # rules out infinity
Count = Annotated[int, msgspec.Meta(ge=1, le=2**53)]
NonNegativeInt = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Real = Annotated[float, msgspec.Meta(ge=-_LARGEST, le=_LARGEST)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=_LARGEST)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=_LARGEST)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
PositiveFraction = Annotated[float, msgspec.Meta(gt=0, le=1)]
FractionBelowOne = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Widths = tuple[Count, ...]
Auto = Literal["auto"]

TARGET = "_target_"


@dataclasses.dataclass(frozen=True)
class OnResume:
    """Whether a resumed run may change a setting. On a group, it is the default of its members."""

    may_change: bool


@dataclasses.dataclass(frozen=True)
class Needs:
    """The setting has an effect only where `holds(agent)`. `condition` says that to the user."""

    condition: str
    holds: Callable[[Any], object]


@dataclasses.dataclass(frozen=True)
class Initializes:
    """The setting gives weights their first values: those whose names end in `suffix`, if any."""

    suffix: str | None = None


# Not `type` statements, which would hide the markers from `get_type_hints`.
T = TypeVar("T")
Fixed = Annotated[T, OnResume(may_change=False)]
Changeable = Annotated[T, OnResume(may_change=True)]


@typing.dataclass_transform(kw_only_default=True)
class Section:
    """A group of settings, as a frozen dataclass. Their defaults and meanings stand in YAML."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    fixed: ClassVar[tuple[str, ...]] = ()  # makes settings `Fixed` by name, inherited ones too

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, repr=False)(cls)
