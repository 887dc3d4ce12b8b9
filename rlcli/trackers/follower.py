"""Inside a tracker's process: reads the run's folder as it grows, and sends on what is new."""

import importlib
import json
import re
from io import BufferedReader
from multiprocessing.connection import Connection
from pathlib import Path

from rlcli.errors import RunError
from rlcli.store.files import require_plain
from rlcli.store.folder import CONFIG, METRICS, RESULT, RunFolder
from rlcli.store.manager import BEST
from rlcli.store.sweep import require_plain_below
from rlcli.trackers.base import Client, Ending, Row, Subject

_POLL_SECONDS, _RETRY_SECONDS = 2.0, 20.0
_BATCH_BYTES = 1 << 16


def clip_path(run_path: Path, step: int) -> Path:
    return run_path / "videos" / f"eval_step{step}.gif"


def follow(pipe: Connection, tracker: str, run_path: Path) -> None:
    """Send until the parent says how the run has ended. After an error, start over."""
    follower, has_warned = _Follower(pipe, Subject(run_path, tracker)), False
    while True:
        try:
            return follower.send_all()
        except Exception as error:
            if follower.wait(0):
                raise RunError(_brief(error)) from None
            if not has_warned:
                pipe.send(f"{_brief(error)} Training goes on, and rlcli keeps trying.")
            has_warned = True
            follower.wait(_RETRY_SECONDS)


def _brief(error: Exception) -> str:
    """Without an address's password or query, since a cluster keeps a job's output with its run."""
    text = re.sub(r"(?<=://)\S*@|(?<=\S)\?\S+", "", " ".join(str(error).split()))
    return f"{type(error).__name__}: {text[:200].rstrip('.')}."


class _Follower:
    def __init__(self, pipe: Connection, subject: Subject) -> None:
        self._pipe, self._subject, self._path = pipe, subject, subject.path
        self._ending: Ending | None = None

    def wait(self, seconds: float) -> Ending | None:
        """How the run has ended, if it does within `seconds`."""
        try:
            if not self._ending and self._pipe.poll(seconds):
                self._ending = self._pipe.recv()
        except (EOFError, OSError):  # the parent has been killed
            self._ending = "failed"
        return self._ending

    def send_all(self) -> None:
        module = importlib.import_module(f"rlcli.trackers.{self._subject.tracker}_client")
        client: Client = module.Client(self._subject)
        if client.url:
            self._pipe.send(client.url)
        require_plain(self._path / METRICS)
        steps: dict[int, dict[str, float]] = {}
        with (self._path / METRICS).open("rb") as file:
            while True:
                ending = self._ending  # known before reading, so that no last line is missed
                has_read = _read_into(steps, file)
                is_last = ending is not None and not has_read
                # A step may gain an evaluation, now or after a resume, and is sent only once.
                whole = list(steps)[: None if is_last and ending == "finished" else -1]
                rows = [(step, steps.pop(step)) for step in whole]
                client.log([self._row(*row) for row in rows if row[0] > client.sent])
                if ending and is_last:
                    break
                self.wait(0 if file.peek(1) else _POLL_SECONDS)
        if result := ending == "finished" and RunFolder(self._path).read_result():
            best = self._path / "checkpoints" / BEST
            require_plain_below(best)
            files = [self._path / CONFIG, self._path / RESULT]
            client.log_result(result, files, best if best.exists() else None)
        client.end(ending)

    def _row(self, step: int, metrics: dict[str, float]) -> Row:
        clip = clip_path(self._path, step)
        require_plain(clip.parent, clip)
        return Row(step, metrics, clip if "eval/return" in metrics and clip.exists() else None)


def _read_into(steps: dict[int, dict[str, float]], file: BufferedReader) -> bool:
    """Add a batch of whole lines, and return whether there were any."""
    lines = file.readlines(_BATCH_BYTES)
    if lines and not lines[-1].endswith(b"\n"):  # it is being written
        file.seek(-len(lines.pop()), 1)
    for record in map(json.loads, lines):
        steps.setdefault(record.pop("step"), {}).update(record)
    return bool(lines)
