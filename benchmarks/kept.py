"""Measurements kept on disk, so that a command can be restarted, or run twice at once."""

import hashlib
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout


class Kept:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.wait = folder, True

    def get(self, name: str, key: Any, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The result of `measure`, which is called only if none is kept under this key."""
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:12]
        path = self.folder / f"{name}-{digest}.json"
        with FileLock(path.with_suffix(".lock"), blocking=self.wait):
            if not path.exists():
                result, draft = measure(), path.with_suffix(".tmp")
                draft.write_text(json.dumps(result))
                draft.replace(path)
                print(name, {k: v for k, v in result.items() if k != "curve"}, file=sys.stderr)
        return json.loads(path.read_text())

    def share(self, jobs: Sequence[Callable[[], Any]]) -> list[Any]:
        """Do the jobs that no other process is doing, then collect the results of all."""
        self.wait = False
        for job in jobs:
            with suppress(Timeout):
                job()
        self.wait = True
        return [job() for job in jobs]
