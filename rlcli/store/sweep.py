"""A sweep's folder: its jobs as plain data, a run folder for each, and what they share."""

import itertools
import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from filelock import FileLock, Timeout

from rlcli.errors import UsageError
from rlcli.store.files import replace_file, write_json
from rlcli.store.folder import FAILURE, RESULT, RunFolder

SWEEP, JOB_LOCK = "sweep.json", ".job.lock"
_ORDER = ".order"

State = Literal["finished", "failed", "unfinished"]


class StoredJob(msgspec.Struct, frozen=True):
    label: list[str]  # the overrides that set it apart
    config: dict[str, Any]
    typed: list[str]
    preset_changes: dict[str, Any]

    def tag(self, number: int) -> str:
        return f"[{' '.join([str(number), *self.label])}]"


class StoredSweep(msgspec.Struct, frozen=True):
    jobs: Annotated[list[StoredJob], msgspec.Meta(min_length=1)]
    launcher: dict[str, Any]
    changes: dict[str, Any] = {}  # the dotted settings that `rlcli resume` was given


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

    def write(self, sweep: StoredSweep) -> None:
        write_json(self.path / SWEEP, msgspec.to_builtins(sweep))

    def read(self) -> StoredSweep:
        """As plain data. Whoever acts on it asks `trust` first."""
        try:
            return msgspec.convert(json.loads((self.path / SWEEP).read_bytes()), StoredSweep)
        except (OSError, ValueError) as error:
            raise UsageError(f"{self.path / SWEEP} cannot be read: {error}") from None

    def outcome(self, number: int) -> tuple[State, int]:
        """How the job last ended, and a stamp that changes when it ends again."""
        endings: list[tuple[State, int]] = [("unfinished", 0)]
        names: dict[State, str] = {"finished": RESULT, "failed": FAILURE}
        for state, name in names.items():
            with suppress(FileNotFoundError):
                endings.append((state, (self.run(number).path / name).stat().st_mtime_ns))
        return max(endings, key=lambda ending: ending[1])

    def give_order(self, launch_id: str, signum: int = 0) -> None:
        """Tell the jobs of this launch, on any machine, to run or to stop. Older launches' stop."""
        replace_file(self.path / _ORDER, f"{launch_id} {signum:d}".encode())

    def stop_signal(self, launch_id: str) -> int:
        """The signal that a job of this launch is to stop on, or 0."""
        try:
            latest_id, _, signum = (self.path / _ORDER).read_text().partition(" ")
        except OSError:  # a network file system that falters is no reason to stop
            return 0
        return int(signum) if latest_id == launch_id else signal.SIGTERM

    def is_idle(self) -> bool:
        """Whether no job is training or saving."""
        try:
            for path in self.path.glob(f"*/{JOB_LOCK}"):
                with FileLock(path, blocking=False):
                    pass
        except Timeout:
            return False
        return True

    @contextmanager
    def slot(self) -> Iterator[int]:
        """Hold the lowest number that no other running job holds."""
        for number in itertools.count():
            lock = FileLock(self.path / ".slots" / str(number), blocking=False)
            with suppress(Timeout):
                lock.acquire()
                break
        try:
            yield number
        finally:
            lock.release()
