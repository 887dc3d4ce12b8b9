"""One checkpoint: a folder of checksummed files. docs/checkpoints.md describes the format."""

import json
import os
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from rlcli import machine
from rlcli.errors import UsageError
from rlcli.store import tree
from rlcli.store.files import MAX_TEXT_BYTES, read_file, replace_file, sync, write_new

FORMAT = 2
MANIFEST = "manifest.json"
_POLICY_FIELDS = {"step": int, "config": dict, "spaces": dict, "weights": dict}
_DECODING_ERRORS = (ValueError, LookupError, TypeError, RecursionError, safetensors.SafetensorError)


class DamagedError(UsageError):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"A checkpoint is damaged: {path} {problem}.")


class Segment(NamedTuple):
    """Rows of the replay buffer, written once and shared by the checkpoints that hold them."""

    start: int
    stop: int
    checksum: int

    @property
    def file_name(self) -> str:
        return f"{self.start:d}-{self.stop:d}-{self.checksum:08x}.safetensors"

    @classmethod
    def write(cls, folder: Path, start: int, stop: int, arrays: dict[str, np.ndarray]) -> "Segment":
        content = safetensors.numpy.save(arrays)
        segment = cls(start, stop, zlib.crc32(content))
        folder.mkdir(exist_ok=True)
        replace_file(folder / segment.file_name, content)
        return segment


def write_checkpoint(folder: Path, parts: dict[str, Any], segments: Sequence[Segment]) -> None:
    """Write each of `parts` ("policy", "training") as a JSON and a safetensors file."""
    checksums = {}
    for part, data in parts.items():
        for suffix, content in zip(("json", "safetensors"), tree.dumps(data), strict=True):
            write_new(folder / f"{part}.{suffix}", content)
            checksums[f"{part}.{suffix}"] = zlib.crc32(content)
    manifest = {"format": FORMAT, "crc32": checksums, "replay": segments}
    write_new(folder / MANIFEST, json.dumps(manifest).encode())
    sync(folder, *folder.iterdir())


class Checkpoint:
    def __init__(self, path: Path, run_path: Path | None = None, trust: bool = False) -> None:
        """With `trust`, its files may be symlinks, as in a model hub's cache."""
        self.path, self._trust = path, trust
        self.run_path = run_path or path.resolve().parent.parent

    @cached_property
    def _manifest(self) -> tuple[int, dict[str, int], list[Segment]]:
        path = self.path / MANIFEST
        content = self._read(path)
        try:
            manifest = json.loads(content)
            if manifest["format"] <= FORMAT:
                segments = [Segment(*map(int, segment)) for segment in manifest["replay"]]
                return manifest["format"], dict(manifest["crc32"]), segments
        except _DECODING_ERRORS as error:
            raise DamagedError(path, "cannot be decoded") from error
        raise UsageError(
            f"{self.path} has checkpoint format {manifest['format']}, from a newer rlcli; "
            f"this one reads formats up to {FORMAT}. Upgrade rlcli."
        )

    @cached_property
    def policy(self) -> dict[str, Any]:
        """The step, config, spaces and weights: all that acting needs."""
        policy = self._part("policy")
        for name, kind in _POLICY_FIELDS.items():
            if not isinstance(policy.get(name), kind):
                raise DamagedError(self.path / "policy.json", f"holds no {name}")
        return policy

    @cached_property
    def training(self) -> dict[str, Any]:
        return self._part("training")

    @property
    def format(self) -> int:
        return self._manifest[0]

    @property
    def segments(self) -> list[Segment]:
        return self._manifest[2]

    def replay(self) -> Iterator[tuple[Segment, dict[str, np.ndarray]]]:
        for segment in self.segments:
            yield segment, safetensors.numpy.load(self._segment_bytes(segment))

    def verify(self, with_replay: bool) -> None:
        """Raise DamagedError unless training can resume from here."""
        _ = self.policy, self.training
        for segment in self.segments if with_replay else ():
            self._segment_bytes(segment)

    def _segment_bytes(self, segment: Segment) -> bytes:
        return self._read(self.run_path / "replay" / segment.file_name, segment.checksum)

    def _part(self, part: str) -> dict[str, Any]:
        sums, names = self._manifest[1], (f"{part}.json", f"{part}.safetensors")
        contents = [self._read(self.path / name, sums.get(name)) for name in names]
        try:
            return dict(tree.loads(*contents))
        except _DECODING_ERRORS as error:
            raise DamagedError(self.path / f"{part}.json", "cannot be decoded") from error

    def _read(self, path: Path, checksum: int | None = None) -> bytes:
        """Read one file. Only a DamagedError lets a resume fall back to an older checkpoint."""
        limit = MAX_TEXT_BYTES if path.suffix == ".json" else machine.memory() // 2
        try:
            content = read_file(Path(os.path.realpath(path)) if self._trust else path, limit)
        except FileNotFoundError:
            raise DamagedError(path, "is missing") from None
        except PermissionError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
        except OSError as error:
            raise DamagedError(path, f"cannot be read ({error.strerror})") from error
        if path.name != MANIFEST and zlib.crc32(content) != checksum:
            raise DamagedError(path, "does not match its checksum")
        return content
