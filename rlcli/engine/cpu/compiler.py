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
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from rlcli.console import say
from rlcli.engine import internals
from rlcli.engine.cpu import thread_switch
from rlcli.engine.cpu.cache import Entry, cache_folder
from rlcli.engine.cpu.governor import Governor
from rlcli.engine.trace import Tape

# How a tape becomes machine code.
_RECIPE = "../internals.py", "lowerings.py", "matmul.py", "thread_switch.py"


class BuildError(Exception):
    """The compiler failed."""


def find_compiler() -> str | None:
    """The C++ compiler that torch will call, if it is installed."""
    return shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++"))


def entry_for(tape: Tape, threads: int) -> Entry:
    """The cache entry of `tape`, keyed on all that shapes its machine code."""
    recipe = [(Path(__file__).parent / name).read_text("utf-8") for name in _RECIPE]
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
        _run_builder(missing, threads)
        say(f"Compiled in {time.perf_counter() - start:.0f} s; kept in {cache_folder()}")
    return entries


def load(entry: Entry, tensors: list[torch.Tensor]) -> Callable[[], object]:
    library = entry.library()
    if library is None:
        raise BuildError(f"the build in {entry.folder} has gone")
    try:
        launch = partial(internals.load_library(library), tensors)
    except RuntimeError as error:  # as where the cache is on a disk that forbids executables
        raise BuildError(f"the build cannot be loaded: {error}") from error
    use_threads = thread_switch.of(library)
    return Governor(launch, use_threads) if use_threads else launch


def _run_builder(tapes: dict[Entry, Tape], threads: int) -> None:
    folders = [entry.folder for entry in tapes]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    command = [
        sys.executable,
        "-P",
        "-m",
        "rlcli.engine.cpu.builder",
        str(threads),
        *map(str, folders),
    ]
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as log:
        pickle.dump(list(tapes.values()), source)
        source.seek(0)
        process = subprocess.Popen(command, stdin=source, stdout=log, stderr=log, process_group=0)
        try:
            process.wait()
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # the group, to end its compilers too
                process.wait()
        if process.returncode:
            log.seek(0)
            report = folders[0] / "failure.log"
            report.write_bytes(log.read())
            raise BuildError(f"the build failed; see {report}")
