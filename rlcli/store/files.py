"""Writes that a crash cannot leave half done."""

import json
import os
from pathlib import Path
from threading import Thread
from typing import Any


def sync(*paths: Path) -> None:
    """Flush files and folders to disk. Side by side, they can share one wait for it."""
    errors: list[OSError] = []

    def flush(path: Path) -> None:
        try:
            _sync(path)
        except OSError as error:
            errors.append(error)

    # Not an executor, which refuses work once the program's main thread has ended.
    threads = [Thread(target=flush, args=(path,)) for path in paths]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_new(path: Path, content: bytes) -> None:
    with path.open("xb") as file:
        file.write(content)


def replace_file(path: Path, content: bytes) -> None:
    """Afterwards `path` holds all of `content`, or else is as it was."""
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    try:
        write_new(draft, content)
        _sync(draft)
        draft.replace(path)
        _sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, data: Any) -> None:
    replace_file(path, f"{json.dumps(data, indent=2)}\n".encode())
