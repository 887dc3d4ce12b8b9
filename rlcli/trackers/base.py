"""What a tracker's client is given, and what it must do."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import msgspec

from rlcli.store.files import read_file, write_json
from rlcli.store.folder import RunFolder
from rlcli.user_modules.ownership import run_around

Ending = Literal["finished", "stopped", "failed"]


class Row(NamedTuple):
    """All that was logged at one step."""

    step: int
    metrics: dict[str, float]
    clip: Path | None


class Link(msgspec.Struct):
    """Ties a run's folder to a tracked run. It holds neither the server nor a credential."""

    id: str | None = None
    sent: int = -1  # the last step, where no server can be asked


@dataclass(frozen=True)
class Subject:
    """The run that one tracker follows."""

    path: Path
    tracker: str

    @property
    def config(self) -> dict[str, Any]:
        return RunFolder(self.path).read_config()

    @property
    def group(self) -> str | None:
        """The name of its sweep or study."""
        around = run_around(self.path.parent)
        return around.name if around else None

    @property
    def name(self) -> str:
        path = self.path.resolve()
        return path.relative_to((run_around(path.parent) or path).parent).as_posix()

    def read_link(self) -> Link:
        with suppress(FileNotFoundError):
            return msgspec.json.decode(read_file(self._link_path), type=Link)
        return Link()

    def write_link(self, link: Link) -> None:
        write_json(self._link_path, msgspec.to_builtins(link))

    @property
    def _link_path(self) -> Path:
        return self.path / f"{self.tracker}.json"


class Client(Protocol):
    """Making one opens the tracked run, or continues it, and sends the config."""

    sent: int  # the last step that the tracker had then
    url: str | None

    def log(self, rows: list[Row]) -> None: ...

    def log_result(self, result: dict[str, Any], files: list[Path], best: Path | None) -> None: ...

    def end(self, ending: Ending) -> None: ...
