"""What composing gives. It stands apart so that workers can take one without importing Hydra."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rlcli.config.presets import overruled
from rlcli.config.stored import overridden


@dataclass(frozen=True)
class Job:
    """One run to make."""

    config: dict[str, Any]
    typed: list[str] = field(default_factory=list)  # the keys that the user set
    preset_changes: dict[str, Any] = field(default_factory=dict)

    def with_values(self, values: Mapping[str, Any]) -> "Job":
        """As if these dotted keys had been typed too."""
        typed = [*self.typed, *values]
        config = overruled(overridden(self.config, values), self.preset_changes, typed)
        return replace(self, config=config, typed=typed)
