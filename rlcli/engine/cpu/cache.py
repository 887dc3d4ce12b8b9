"""The on-disk cache of compiled steps: where a build lives, and whether it is whole."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("RLCLI_CACHE_DIR") or platformdirs.user_cache_dir("rlcli"))


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@dataclass(frozen=True)
class Entry:
    """One build. Its file is named after its own checksum, so damage shows before it is loaded."""

    folder: Path

    def library(self) -> Path | None:
        return next((path for path in self.folder.glob("*.so") if path.stem == _digest(path)), None)

    def publish(self, built: Path) -> None:
        self.discard()
        built.replace(self.folder / f"{_digest(built)}.so")

    def discard(self) -> None:
        for path in self.folder.glob("*.so"):
            path.unlink(missing_ok=True)
