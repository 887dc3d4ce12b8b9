"""What composing gives. It stands apart so that workers can take one without importing Hydra."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Job:
    """One run to make."""

    config: dict[str, Any]
    typed: list[str] = field(default_factory=list)  # the keys that the user set
    preset_changes: dict[str, Any] = field(default_factory=dict)
