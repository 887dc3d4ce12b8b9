"""A run's curves, written twice: as TensorBoard events, and as JSON lines that read quickly."""

import hashlib
import json
import os
import re
import struct
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from rlcli.store.files import replace_file
from rlcli.store.folder import EVENTS_PREFIX, METRICS


class Metrics:
    def __init__(self, run_path: Path, step: int, sizes: Mapping[str, int]) -> None:
        """Carry on from `step`, when the files had these `sizes`. What came later is cut."""
        self._run_path = run_path
        for path in self._paths():
            if path.name not in sizes:
                path.unlink()
            elif path.is_symlink() or path.stat().st_size > sizes[path.name]:
                kept = path.read_bytes()[: sizes[path.name]]
                replace_file(path, kept)
        self._lines = (run_path / METRICS).open("a", encoding="utf-8")
        self._file = (run_path / self._next_name()).open("xb")
        self._write(Event(file_version="brain.Event:2"))
        # From the second start on, a TensorBoard that is already watching forgets what was cut.
        start = SessionLog(status=SessionLog.START)
        self._write(Event(step=step + 1 if sizes else 0, session_log=start))

    def _next_name(self) -> str:
        """TensorBoard reads files in the order of their names, and clocks may disagree."""
        stamps = re.findall(r"\.(\d+)\.rlcli\.", " ".join(path.name for path in self._paths()))
        stamp = max([int(time.time()), *(int(earlier) + 1 for earlier in stamps)])
        return f"{EVENTS_PREFIX}{stamp}.rlcli.{len(stamps)}"

    def _paths(self) -> list[Path]:
        return [*self._run_path.glob(f"{EVENTS_PREFIX}*.rlcli.*"), *self._run_path.glob(METRICS)]

    def hyperparameters(self, settings: Mapping[str, Any]) -> None:
        """TensorBoard has a helper for this, but importing it takes a tenth of a second."""
        session = {
            "hparams": {key: _typed(value) for key, value in settings.items()},
            "group_name": hashlib.sha256(json.dumps(sorted(settings.items())).encode()).hexdigest(),
            "start_time_secs": time.time(),
        }
        content = HParamsPluginData(session_start_info=session).SerializeToString()
        entry = {
            "tag": "_hparams_/session_start_info",
            "metadata": {"plugin_data": {"plugin_name": "hparams", "content": content}},
            "tensor": {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": 0}]}},
        }
        self.summary(0, {"value": [entry]})

    def scalars(self, step: int, seconds: float, values: Mapping[str, float]) -> None:
        entries = [{"tag": tag, "simple_value": value} for tag, value in values.items()]
        self.summary(step, {"value": entries})
        line = json.dumps({"step": step, "seconds": round(seconds, 3), **values})
        print(line, file=self._lines, flush=True)

    def summary(self, step: int, summary: Any) -> None:
        self._write(Event(step=step, summary=summary))

    def _write(self, event: Any) -> None:
        event.wall_time = time.time()
        data = event.SerializeToString()
        self._file.write(_with_checksum(struct.pack("<Q", len(data))) + _with_checksum(data))
        self._file.flush()

    def sizes(self) -> dict[str, int]:
        """Sync the files, and return their sizes for a checkpoint to keep."""
        for file in self._file, self._lines:
            os.fsync(file.fileno())
        return {path.name: path.stat().st_size for path in self._paths()}

    def close(self) -> None:
        with closing(self._lines):
            self._file.close()


def _typed(setting: Any) -> dict[str, Any]:
    """As a protobuf `Value`."""
    if isinstance(setting, bool):
        return {"bool_value": setting}
    if isinstance(setting, int | float):
        return {"number_value": setting}
    return {"string_value": setting if isinstance(setting, str) else json.dumps(setting)}


def _with_checksum(field: bytes) -> bytes:
    """A field of a TFRecord. TensorBoard's own writer sums in Python, a hundred times as slowly."""
    crc = google_crc32c.value(field)
    masked = (crc >> 15 | crc << 17) + 0xA282EAD8
    return field + struct.pack("<I", masked & 0xFFFFFFFF)
