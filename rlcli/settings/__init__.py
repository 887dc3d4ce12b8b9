"""What a setting can declare: its type and range, and when it may change or has no effect."""

import dataclasses
import typing
from typing import Annotated, Any, ClassVar, Literal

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


@typing.dataclass_transform(kw_only_default=True)
class Section:
    """A group of settings, as a frozen dataclass. Their defaults and meanings stand in YAML."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, repr=False)(cls)
