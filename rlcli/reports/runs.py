"""Finding run folders and reading them as plain data. Nothing that a run names is imported."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from rlcli.errors import UsageError
from rlcli.settings import dotted
from rlcli.store.files import read_file, require_plain
from rlcli.store.folder import CONFIG, FAILURE, METRICS, ORIGIN, RESULT, RunFolder
from rlcli.store.sweep import SWEEP, SweepFolder
from rlcli.user_modules.ownership import run_around

Status = Literal["finished", "unfinished", "failed", "damaged"]
STEP, SECONDS, VALUE = range(3)  # the rows of a series
_MAX_LINE_BYTES, _MAX_BAD_LINES = 1_000_000, 100
_MAY_CHANGE = ("steps", "max_time", "target_return", "env.id")  # on resume, within a group


@dataclass(eq=False)
class Record:
    """What a run's folder says of it."""

    path: Path
    status: Status
    problem: str = ""
    settings: dict[str, Any] = field(default_factory=dict)  # by dotted key; empty if unreadable
    steps: int = 0
    final_return: float | None = None
    series: dict[str, np.ndarray] = field(default_factory=dict)  # by metric, each [3, points]


class _Result(msgspec.Struct):
    steps: int
    return_mean: float


def find_runs(folders: Iterable[Path]) -> list[Path]:
    """Each run under `folders` once, however many paths or links lead to it."""
    runs, planned, seen = [], [], set()
    for top in folders:
        if not top.is_dir():
            raise UsageError(f"There is no folder {top}.")
        for folder, children, files in os.walk(top, followlinks=True):
            real = os.path.realpath(folder)
            if real in seen or (folder != str(top) and _is_unsafe_link(Path(folder))):
                children.clear()
                continue
            seen.add(real)
            # Any project may have a config.yaml, so that alone does not make a run.
            is_run = FAILURE in files or (CONFIG in files and {ORIGIN, METRICS, RESULT} & {*files})
            bulky = ("checkpoints", "replay") if is_run else ()
            wanted = (name for name in children if name[0] != "." and name not in bulky)
            children[:] = sorted(wanted, key=lambda name: name.zfill(9 * name.isdecimal()))
            if is_run:
                runs.append(Path(folder))
            elif SWEEP in files:
                planned += _jobs(Path(folder))
    found = {os.path.realpath(run) for run in runs}
    return runs + [job for job in planned if os.path.realpath(job) not in found]


def _is_unsafe_link(path: Path) -> bool:
    """Whether `path` is a symlink inside a run or a sweep, or to an ancestor such as /."""
    if not path.is_symlink():
        return False
    return bool(run_around(path.parent)) or path.resolve() in path.parent.resolve().parents


def _jobs(path: Path) -> list[Path]:
    """A sweep's run folders, with those of jobs that have not started."""
    sweep = SweepFolder(path)
    with suppress(UsageError):  # the runs that exist can still be reported
        return [sweep.run(number).path for number in range(len(sweep.read().jobs))]
    return []


class Reader:
    def __init__(self, metrics: Sequence[str]) -> None:
        self._metrics = metrics
        # A decoder that knows its few keys passes over the others without building them.
        names = {f"value{index}": metric for index, metric in enumerate(metrics)}
        fields: list[Any] = [("step", float), ("seconds", float)]
        fields += [(name, float, np.nan) for name in names]
        self._line = msgspec.defstruct("Line", fields, rename=names)
        self._decode = msgspec.json.Decoder(self._line).decode

    def read(self, path: Path) -> Record:
        """Read a run. One that cannot be read is marked as damaged, and the report goes on."""
        try:
            return self._read(path)
        except (OSError, ValueError, OverflowError, RecursionError) as error:
            return Record(path, "damaged", str(error))

    def _read(self, path: Path) -> Record:
        folder, record = RunFolder(path), Record(path, "unfinished")
        if _is_unsafe_link(path):
            require_plain(path)
        require_plain(*(path / name for name in (CONFIG, METRICS, RESULT, FAILURE)))
        if (path / CONFIG).exists():
            record.settings = dotted.flatten(folder.read_config())
            if not {"env.id", "algo.name", "seed"} <= record.settings.keys():
                raise ValueError(f"{CONFIG} lacks env.id, algo.name or seed.")
            record.settings |= _history(folder)
        table = np.array([*self._rows(path)]).reshape(-1, 2 + len(self._metrics)).T
        record.steps = int(table[STEP].max(initial=0))
        for row, metric in enumerate(self._metrics, VALUE):
            if (logged := np.isfinite(table[row])).any():
                record.series[metric] = table[[STEP, SECONDS, row]][:, logged]
        if (path / RESULT).exists():
            try:
                result = msgspec.json.decode(read_file(path / RESULT), type=_Result)
            except msgspec.DecodeError as error:
                raise ValueError(f"{RESULT} cannot be read: {error}") from None
            record.status, record.steps = "finished", result.steps
            record.final_return = result.return_mean
        elif (path / FAILURE).exists():
            lines = folder.read_failure().splitlines()
            record.status, record.problem = "failed", "".join(lines[-1:])[:500]
        elif not record.settings:
            record.problem = "has not started"
        return record

    def _rows(self, path: Path) -> Iterator[tuple[float, ...]]:
        """The log's rows, skipping a line that a kill left incomplete."""
        bad_lines = 0
        for line in _lines(path):
            try:
                yield msgspec.structs.astuple(self._decode(line))
            except msgspec.DecodeError:
                try:  # only json reads NaN
                    yield msgspec.structs.astuple(msgspec.convert(json.loads(line), self._line))
                except (ValueError, msgspec.DecodeError):
                    if (bad_lines := bad_lines + 1) > _MAX_BAD_LINES:
                        raise ValueError(f"{METRICS} is not a log of metrics.") from None


def _history(folder: RunFolder) -> dict[str, str]:
    """The digests of the run's code, and each setting that a resume changed, with its values."""
    timelines: dict[str, dict[int, Any]] = {}
    for start in folder.read_starts():
        code = {f"code.{name}": digest[:8] for name, digest in (start.code or {}).items()}
        for key, value in (code | start.changes).items():
            timeline = timelines.setdefault(key, {0: start.before.get(key, code.get(key, "?"))})
            if value != timeline[max(timeline)]:
                timeline[start.step] = value
    return {
        key: ", then ".join(written(v) + f" from step {n:,}" * (n > 0) for n, v in timeline.items())
        for key, timeline in timelines.items()
        if key.startswith("code.") or (len(timeline) > 1 and key not in _MAY_CHANGE)
    }


def written(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str, skipkeys=True)


def logged_metrics(path: Path) -> set[str]:
    names: set[str] = set()
    for line in _lines(path):
        with suppress(ValueError, TypeError):
            names.update(json.loads(line))
    return names - {"step", "seconds"}


def _lines(path: Path) -> Iterator[bytes]:
    with suppress(FileNotFoundError), (path / METRICS).open("rb") as file:
        while line := file.readline(_MAX_LINE_BYTES):
            yield line
