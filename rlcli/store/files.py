"""Reads that are safe in anyone's folder, and writes that a crash cannot leave half done."""

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlcli.errors import UsageError

MAX_TEXT_BYTES = 64_000_000
_SECONDS_FOR_READERS = 30


def require_plain(*paths: Path) -> None:
    """Refuse symlinks, which may lead out of a run, and FIFOs and devices, which may never end."""
    for path in paths:
        if path.is_symlink():
            raise UsageError(
                f"{path} is a symlink to {path.readlink()}, and rlcli does not follow links out "
                "of a run. Replace it with a copy."
            )
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise UsageError(f"{path} is a FIFO, socket or device, and not a regular file.")


def read_file(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Raise UsageError unless `path` is a regular file within `limit`, and OSError as usual."""
    require_plain(path)
    if (size := path.stat().st_size) > limit:
        raise UsageError(f"{path} has {size:,} bytes, and the limit is {limit:,}.")
    return path.read_bytes()


def sync(*paths: Path) -> None:
    """Flush files and folders to disk."""
    for path in paths:
        if sys.platform == "win32" and path.is_dir():  # it cannot be opened; NTFS journals names
            continue
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            sync_descriptor(descriptor)
        finally:
            os.close(descriptor)


def sync_descriptor(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # whose fsync stops at the drive's own cache
        import fcntl

        with suppress(OSError):  # as network drives have none to flush
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def rename(source: Path, target: Path) -> Path:
    """Replace `target`. Windows refuses while any program reads either, so there this waits."""
    deadline = time.monotonic() + (_SECONDS_FOR_READERS if sys.platform == "win32" else 0)
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return source.replace(target)
        time.sleep(0.05)
    return source.replace(target)


def write_new(path: Path, content: bytes) -> None:
    with path.open("xb") as file:
        file.write(content)


def replace_file(path: Path, content: bytes) -> None:
    """Write atomically: afterwards `path` holds all of `content`, or else is as it was."""
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    try:
        write_new(draft, content)
        sync(draft)
        rename(draft, path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, data: Any) -> None:
    replace_file(path, f"{json.dumps(data, indent=2)}\n".encode())
