"""The on-disk cache of compiled steps: a folder for each, named after all that shapes its code."""

import hashlib
import os
import platform
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import torch

from rlcli.engine.trace import Trace

MAX_BYTES = 500_000_000  # about a thousand builds


def cache_folder() -> Path:
    return Path(os.environ.get("RLCLI_CACHE_DIR") or platformdirs.user_cache_dir("rlcli"))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@dataclass(frozen=True)
class Entry:
    """One build. Its file is named after its own checksum, so damage shows before it is loaded."""

    folder: Path

    def library(self) -> Path | None:
        return next(
            (x for x in self.folder.glob("*.so") if x.stem == _digest(x.read_bytes())), None
        )

    def publish(self, built: Path) -> None:
        self.discard()
        built.replace(self.folder / f"{_digest(built.read_bytes())}.so")

    def discard(self) -> None:
        for path in self.folder.glob("*.so"):
            path.unlink(missing_ok=True)


def entries_for(traces: list[Trace], threads: int, compiler: str) -> list[Entry]:
    """The entry of each trace, as built by this engine, torch and compiler for this CPU."""
    engine = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    version, libstdcxx = (
        subprocess.run([compiler, flag], capture_output=True, check=False).stdout.strip()
        for flag in ("--version", "-print-file-name=libstdc++.so")
    )
    tools = torch.__version__, version, os.path.realpath(libstdcxx), platform.libc_ver()
    cpu = sorted(torch.cpu.get_capabilities().items()), torch.backends.cpu.get_cpu_capability()
    keys = (repr((trace, threads, engine, tools, cpu)).encode() for trace in traces)
    return [Entry(cache_folder().absolute() / "steps" / _digest(key)) for key in keys]


def prune() -> None:
    """Delete the least recently used entries, until the rest fit in `MAX_BYTES`."""
    total = 0
    with suppress(FileNotFoundError):  # another run is pruning
        for folder in sorted(cache_folder().glob("steps/*"), key=os.path.getmtime, reverse=True):
            total += sum(path.stat().st_size for path in folder.glob("*"))
            if total > MAX_BYTES:
                shutil.rmtree(folder, ignore_errors=True)
