"""A run as Python sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlcli.envs.maker import EnvFactory, EnvMaker
from rlcli.settings.checking import parse
from rlcli.settings.schema import EnvSettings
from rlcli.user_modules import temporary_import_path


@dataclass(frozen=True)
class Run:
    path: Path
    config: dict[str, Any] = field(repr=False)  # with every `auto` settled
    result: dict[str, Any]  # what result.json holds
    factory: EnvFactory | None = field(default=None, repr=False)
    callbacks: Sequence[Callable[..., Any]] = field(default=(), repr=False)  # given from Python

    def make_env(self, **kwargs: Any) -> Any:
        """An env that gives the raw observations which this run's policy takes."""
        settings = parse(EnvSettings, self.config["env"], "env.")
        with temporary_import_path():
            return EnvMaker(settings, self.factory, stored=True)(**kwargs)

    def __fspath__(self) -> str:
        return str(self.path)
