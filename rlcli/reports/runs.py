"""Finding run folders and reading them as plain data. Nothing that a run names is imported."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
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
_WINDOW = 0.1  # of the steps so far, over which a training metric is averaged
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

    def score_at(self, metric: str, step: int) -> float | None:
        """The metric at `step`, or None where the log does not reach: it is never extrapolated."""
        if metric not in self.series or step > self.steps:
            return None
        steps, _, values = self.series[metric]
        recent = values[(steps > (1 - _WINDOW) * step) & (steps <= step)]
        if len(recent) and not metric.startswith("eval/"):
            return float(recent.mean())
        return float(np.interp(step, steps, values)) if steps[0] <= step <= steps[-1] else None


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
            elif SWEEP in files:  # its jobs that have not started have no folder yet
                with suppress(UsageError):  # the runs that exist can still be reported
                    sweep = SweepFolder(Path(folder))
                    planned += [sweep.run(n).path for n in range(len(sweep.read().jobs))]
    found = {os.path.realpath(run) for run in runs}
    return runs + [job for job in planned if os.path.realpath(job) not in found]


def _is_unsafe_link(path: Path) -> bool:
    """Whether `path` is a symlink inside a run or a sweep, or to an ancestor such as /."""
    if not path.is_symlink():
        return False
    return bool(run_around(path.parent)) or path.resolve() in path.parent.resolve().parents


def read_run(path: Path, metrics: tuple[str, ...]) -> Record:
    """A run that cannot be read is marked as damaged, so that the report goes on."""
    try:
        return _read(path, metrics)
    except (OSError, ValueError, OverflowError, RecursionError) as error:
        return Record(path, "damaged", str(error))


def _read(path: Path, metrics: tuple[str, ...]) -> Record:
    folder, record = RunFolder(path), Record(path, "unfinished")
    if _is_unsafe_link(path):
        require_plain(path)
    require_plain(*(path / name for name in (CONFIG, METRICS, RESULT, FAILURE)))
    if (path / CONFIG).exists():
        record.settings = dotted.flatten(folder.read_config())
        if not {"env.id", "algo.name", "seed"} <= record.settings.keys():
            raise ValueError(f"{CONFIG} lacks env.id, algo.name or seed.")
        record.settings["preset"] = record.settings.get("preset") or "none"  # as it is typed
        record.settings |= _history(folder)
    rows = [*map(msgspec.structs.astuple, _points(path, _decoder(metrics)))]
    table = np.array(rows).reshape(-1, VALUE + len(metrics)).T
    record.steps = int(table[STEP].max(initial=0))
    for row, metric in enumerate(metrics, VALUE):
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
        record.status, record.problem = "failed", folder.read_failure().rpartition("\n")[2][:500]
    elif not record.settings:
        record.problem = "has not started"
    return record


@cache
def _decoder(metrics: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """A decoder that knows its few keys passes over the others without building them."""
    names = {f"value{index}": metric for index, metric in enumerate(metrics)}
    fields: list[Any] = [("step", float), ("seconds", float), *((n, float, np.nan) for n in names)]
    return msgspec.json.Decoder(msgspec.defstruct("Point", fields, rename=names))


def _points(path: Path, decoder: msgspec.json.Decoder[Any]) -> Iterator[Any]:
    """The log's lines, decoded, without any that a kill left incomplete."""
    bad_lines = 0
    for line in _lines(path):
        try:
            yield decoder.decode(line)
        except msgspec.DecodeError:
            try:
                yield msgspec.convert(json.loads(line), decoder.type)  # only json reads NaN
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
