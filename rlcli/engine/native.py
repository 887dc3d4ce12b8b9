"""From tapes to native functions: find each in the cache, build the missing ones side by side."""

import hashlib
import os
import pickle
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import torch

from rlcli.console import say
from rlcli.engine import internals, products
from rlcli.engine.cache import Entry, cache_folder
from rlcli.engine.tape import Tape


class BuildError(Exception):
    """The compiler failed."""


def find_compiler() -> str | None:
    """The C++ compiler that torch will call, if it is installed."""
    return shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++"))


def entry_for(tape: Tape, threads: int) -> Entry:
    """The cache entry of `tape`, keyed on all that shapes its machine code."""
    recipe = [Path(str(module.__file__)).read_text("utf-8") for module in (internals, products)]
    processor = (
        sorted(torch.cpu.get_capabilities().items()),
        torch.backends.cpu.get_cpu_capability(),
    )
    key = repr((tape, threads, torch.__version__, platform.libc_ver(), processor, recipe))
    return Entry(cache_folder() / "steps" / hashlib.sha256(key.encode()).hexdigest()[:32])


def build_missing(tapes: Sequence[Tape], threads: int) -> list[Entry]:
    """Return a whole cache entry for each tape."""
    entries = [entry_for(tape, threads) for tape in tapes]
    missing = {e: tape for e, tape in zip(entries, tapes, strict=True) if e.library() is None}
    if missing:
        say("Compiling the training step. This happens once for these networks and batch sizes.")
        start = time.perf_counter()
        with ExitStack() as stack:
            for wait in [stack.enter_context(_builder(*job, threads)) for job in missing.items()]:
                wait()
        say(f"Compiled in {time.perf_counter() - start:.0f} s; kept in {cache_folder()}")
    return entries


@contextmanager
def _builder(entry: Entry, tape: Tape, threads: int) -> Iterator[Callable[[], None]]:
    """Start a builder and yield a function that waits for it. Leaving early kills it."""
    entry.folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-P", "-m", "rlcli.engine.builder", str(entry.folder), str(threads)]
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as log:
        pickle.dump(tape, source)
        source.seek(0)
        process = subprocess.Popen(command, stdin=source, stdout=log, stderr=log, process_group=0)
        try:
            yield lambda: _wait(process, log, entry)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # the group, to end its compiler too
                process.wait()


def _wait(process: subprocess.Popen[bytes], log: IO[bytes], entry: Entry) -> None:
    if process.wait() != 0:
        log.seek(0)
        report = entry.folder / "failure.log"
        report.write_bytes(log.read())
        raise BuildError(f"the build failed; see {report}")
