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
_MAX_HEADERS = 2  # precompiled, of about 150 MB each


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


def _toolchain(compiler: str) -> object:
    version, libstdcxx = (
        subprocess.run([compiler, flag], capture_output=True, check=False).stdout.strip()
        for flag in ("--version", "-print-file-name=libstdc++.so")
    )
    cpu = sorted(torch.cpu.get_capabilities().items()), torch.backends.cpu.get_cpu_capability()
    return torch.__version__, version, os.path.realpath(libstdcxx), platform.libc_ver(), cpu


def entries_for(traces: list[Trace], threads: int, compiler: str) -> list[Entry]:
    """The entry of each trace, as built by this engine, torch and compiler for this CPU."""
    files = sorted(Path(__file__).parents[1].rglob("*"))
    engine = [path.read_bytes() for path in files if path.suffix in (".py", ".h")]
    toolchain = _toolchain(compiler)
    keys = (repr((trace, threads, engine, toolchain)).encode() for trace in traces)
    return [Entry(cache_folder().absolute() / "steps" / _digest(key)) for key in keys]


def header_for(text: str, compiler: str) -> Path:
    """Where a header is kept with its precompiled form. That names the paths of torch's own."""
    key = repr((text, torch.__file__, _toolchain(compiler))).encode()
    return cache_folder().absolute() / "headers" / _digest(key) / "prefix.h"


def prune() -> None:
    """Delete the least recently used entries and headers, until the rest fit."""

    def newest_first(kind: str) -> list[Path]:
        return sorted(cache_folder().glob(f"{kind}/*"), key=os.path.getmtime, reverse=True)

    total = 0
    with suppress(FileNotFoundError):  # another run is pruning
        for folder in newest_first("headers")[_MAX_HEADERS:]:
            shutil.rmtree(folder, ignore_errors=True)
        for folder in newest_first("steps"):
            total += sum(path.stat().st_size for path in folder.glob("*"))
            if total > MAX_BYTES:
                shutil.rmtree(folder, ignore_errors=True)
