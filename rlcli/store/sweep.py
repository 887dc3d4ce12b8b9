"""A sweep's folder: its jobs as plain data, a run folder for each, and what they share."""

import json
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from filelock import FileLock, Timeout

from rlcli.errors import UsageError
from rlcli.store.files import read_file, replace_file, require_plain, write_json
from rlcli.store.folder import FAILURE, RESULT, RunFolder

SWEEP, JOB_LOCK = "sweep.json", ".job.lock"
_SHARED = _LAUNCH, _SLOTS, _ = ".launch", ".slots", ".submitit"
_MAX_BYTES = 256_000_000

State = Literal["finished", "failed", "unfinished"]


def require_plain_below(*paths: Path) -> None:
    """Refuse links and FIFOs in these trees. A run's checkpoints are checked as they are used."""
    for path in paths:
        require_plain(path)
        if path.is_dir() and path.name not in ("checkpoints", "replay"):
            require_plain_below(*path.iterdir())


class StoredJob(msgspec.Struct, frozen=True):
    label: list[str]  # the overrides that set it apart
    config: dict[str, Any]
    typed: list[str]
    preset_changes: dict[str, Any]


class StoredSweep(msgspec.Struct, frozen=True):
    jobs: Annotated[list[StoredJob], msgspec.Meta(min_length=1)]
    launcher: dict[str, Any]
    changes: dict[str, Any] = {}  # the dotted settings that `rlcli resume` was given

    def tag(self, number: int) -> str:
        return f"[{' '.join([str(number), *self.jobs[number].label])}]"


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def exists(self) -> bool:
        return (self.path / SWEEP).is_file()

    def run(self, number: int) -> RunFolder:
        return RunFolder(self.path / str(number))

    def require_unused(self, jobs: int) -> None:
        if self.exists():
            raise UsageError(
                f"{self.path} already holds a sweep, which is never overwritten. "
                "Choose another out=, or continue it with rlcli resume."
            )
        for folder in RunFolder(self.path), *map(self.run, range(jobs)):
            folder.require_unused()

    def require_plain(self) -> None:
        require_plain_below(*self.path.glob("[0-9]*"), *(self.path / name for name in _SHARED))

    def write(self, sweep: StoredSweep) -> None:
        write_json(self.path / SWEEP, msgspec.to_builtins(sweep))

    def read(self) -> StoredSweep:
        """As plain data. Whoever acts on it asks `trust` first."""
        try:
            data = json.loads(read_file(self.path / SWEEP, _MAX_BYTES))
            return msgspec.convert(data, StoredSweep)
        except (OSError, ValueError, RecursionError) as error:
            raise UsageError(f"{self.path / SWEEP} cannot be read: {error}") from None

    def outcome(self, number: int) -> tuple[State, int]:
        """How the job last ended, and a stamp that changes when it ends again."""
        endings: list[tuple[State, int]] = [("unfinished", 0)]
        names: dict[State, str] = {"finished": RESULT, "failed": FAILURE}
        for state, name in names.items():
            with suppress(FileNotFoundError):
                endings.append((state, (self.run(number).path / name).stat().st_mtime_ns))
        return max(endings, key=lambda ending: ending[1])

    def begin_launch(self, launch_id: str) -> None:
        """Let the jobs of this launch run, on any machine. Those of older launches stop."""
        replace_file(self.path / _LAUNCH, launch_id.encode())

    def signal_jobs(self, signum: int) -> None:
        """Appended, since several processes may do this at once."""
        with (self.path / _LAUNCH).open("ab") as file:
            file.write(b" %d" % signum)

    def stop_signal(self, launch_id: str) -> int:
        """The signal that a job of this launch is to stop on, or 0. SIGINT beats SIGTERM."""
        try:
            latest_id, *signums = (self.path / _LAUNCH).read_text("ascii").split(" ")
        except OSError:  # a network file system that falters is no reason to stop
            return 0
        return min(map(int, signums), default=0) if latest_id == launch_id else signal.SIGTERM

    def is_idle(self) -> bool:
        """Whether no job is training or saving."""
        try:
            for path in self.path.glob(f"[0-9]*/{JOB_LOCK}"):
                with FileLock(path, blocking=False):
                    pass
        except Timeout:
            return False
        return True

    def claim_slot(self) -> tuple[int, object]:
        """The lowest number that no other process holds, and the lock to keep while holding it."""
        number = 0
        while True:
            with suppress(Timeout):
                return number, FileLock(self.path / _SLOTS / str(number), blocking=False).acquire()
            number += 1
