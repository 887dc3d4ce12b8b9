"""Metric writers. A run sends one stream of scalars and clips to each of them."""

import json
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from tensorboard.plugins.custom_scalar.metadata import CONFIG_SUMMARY_TAG, create_summary_metadata
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from rlcli.settings import dotted
from rlcli.store.files import replace_file, sync_descriptor
from rlcli.store.folder import EVENTS, METRICS

# TensorBoard sorts tags, capitals first, and opens the first groups. These are its first page.
_OVERVIEW = {
    "eval/return": "Overview/Return in evaluation",
    "train/return": "Overview/Return in training",
    "eval/is_success": "Overview/Success rate",
    "train/entropy": "Overview/entropy",
    "train/length": "Overview/episode length",
    "train/explained_variance": "Overview/explained variance",
    "train/q": "Overview/mean Q value",
}


class Writer(Protocol):
    def scalars(self, step: int, seconds: float, values: Mapping[str, float]) -> None: ...

    def clip(self, step: int, tag: str, gif: bytes, width: int, height: int) -> None: ...

    def flush(self) -> dict[str, int]:
        """Sync to disk, and return the files' sizes by name, for a checkpoint to keep."""

    def close(self) -> None: ...


def open_writers(
    run_path: Path, step: int, sizes: Mapping[str, int], config: Mapping[str, Any]
) -> list[Writer]:
    """Continue from `step`, when the files had these `sizes`. A first start has no sizes."""
    for path in [*run_path.glob(EVENTS), *run_path.glob(METRICS)]:
        if path.name not in sizes:
            path.unlink()
        elif path.stat().st_nlink > 1:  # a hard link, whose other names must not change
            with path.open("rb") as file:
                kept = file.read(sizes[path.name])
            replace_file(path, kept)
        elif path.stat().st_size > sizes[path.name]:
            os.truncate(path, sizes[path.name])
    tensorboard = TensorBoardWriter(run_path, step + 1 if sizes else 0)
    if not sizes:
        tensorboard.hparams(config)
    if config.get("baseline"):
        tensorboard.overlay("return and baseline", "^eval/return$", "^eval/baseline_return$")
    return [JsonLinesWriter(run_path), tensorboard]


class _FileWriter:
    """Appends to one file. `pattern` matches it and those of earlier starts."""

    def __init__(self, path: Path, pattern: str) -> None:
        self._file, self._folder, self._pattern = path.open("ab"), path.parent, pattern

    def flush(self) -> dict[str, int]:
        sync_descriptor(self._file.fileno())
        return {path.name: path.stat().st_size for path in self._folder.glob(self._pattern)}

    def close(self) -> None:
        self._file.close()


class JsonLinesWriter(_FileWriter):
    def __init__(self, run_path: Path) -> None:
        super().__init__(run_path / METRICS, METRICS)

    def scalars(self, step: int, seconds: float, values: Mapping[str, float]) -> None:
        line = json.dumps({"step": step, "seconds": round(seconds, 3), **values})
        self._file.write(f"{line}\n".encode())
        self._file.flush()

    def clip(self, step: int, tag: str, gif: bytes, width: int, height: int) -> None:
        """The file holds only numbers."""


class TensorBoardWriter(_FileWriter):
    """Uses `RecordWriter`: `EventFileWriter` cannot fsync, and reports a full disk late."""

    def __init__(self, run_path: Path, first_step: int) -> None:
        # TensorBoard reads files in the order of their names, and clocks may disagree.
        stamps = re.findall(r"\.(\d+)\.rlcli\.", " ".join(p.name for p in run_path.glob(EVENTS)))
        stamp = max([int(time.time()), *(int(earlier) + 1 for earlier in stamps)])
        super().__init__(run_path / f"events.out.tfevents.{stamp}.rlcli.{len(stamps)}", EVENTS)
        self._records = RecordWriter(self._file)
        self._write(file_version="brain.Event:2")
        # This makes a TensorBoard that is already watching drop the points that were cut.
        self._write(step=first_step, session_log={"status": "START"})

    def hparams(self, config: Mapping[str, Any]) -> None:
        flat = dotted.flatten(config).items()
        plain = {k: v if isinstance(v, int | float | str) else json.dumps(v) for k, v in flat}
        self._write(summary=hparams_pb(plain))

    def overlay(self, title: str, *tags: str) -> None:
        """Draw some scalars in one chart, under Custom Scalars."""
        chart = {"title": title, "multiline": {"tag": tags}}
        layout = Layout(category=[{"title": title, "chart": [chart]}]).SerializeToString()
        value = {"tensor": make_tensor_proto(layout), "metadata": create_summary_metadata()}
        self._write(summary={"value": [{"tag": CONFIG_SUMMARY_TAG} | value]})

    def scalars(self, step: int, seconds: float, values: Mapping[str, float]) -> None:
        copies = {copy: values[tag] for tag, copy in _OVERVIEW.items() if tag in values}
        entries = [{"tag": tag, "simple_value": x} for tag, x in {**values, **copies}.items()]
        self._write(step=step, summary={"value": entries})

    def clip(self, step: int, tag: str, gif: bytes, width: int, height: int) -> None:
        image = {"width": width, "height": height, "colorspace": 3, "encoded_image_string": gif}
        self._write(step=step, summary={"value": [{"tag": tag, "image": image}]})

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()
