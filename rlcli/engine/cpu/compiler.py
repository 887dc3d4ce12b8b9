"""From traces to compiled functions: load each from the cache, and build those that are missing.

Builds have a process of their own. That keeps the compiler's imports and global state out of the
trainer, and lets a signal stop them at once.
"""

import os
import shutil
import sys
import time
from contextlib import ExitStack, closing, suppress

from filelock import FileLock
from torch import Tensor

from rlcli.console import say
from rlcli.engine.cpu import build, cache, library
from rlcli.engine.cpu.governor import Governor
from rlcli.engine.step import Compiled
from rlcli.engine.trace import Trace
from rlcli.errors import RunError
from rlcli.processes.child import Child


def find_compiler() -> str | None:
    """The C++ compiler that torch will call, if it is installed."""
    return shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++"))


def compile_traces(traced: list[tuple[Trace, list[Tensor]]], threads: int) -> list[Compiled]:
    """A compiled function for each trace, bound to its input tensors."""
    traces, inputs = map(list, zip(*traced, strict=True))
    entries = cache.entries_for(traces, threads, str(find_compiler()))
    functions, missing = [], {}
    for entry, trace, tensors in zip(entries, traces, inputs, strict=True):
        try:
            functions.append(_load(entry, tensors))
        except OSError:
            missing[entry] = trace
    if not missing:
        return functions
    _build_missing(missing, threads)
    return list(map(_load, entries, inputs))


def _load(entry: cache.Entry, tensors: list[Tensor]) -> Compiled:
    if (path := entry.library()) is None:
        raise FileNotFoundError(f"the build in {entry.folder} has gone")
    try:
        step = library.BoundLibrary(path, tensors)
    except OSError:  # as when a library that it links to has changed
        entry.discard()
        raise
    with suppress(OSError):  # a cache may be read-only
        os.utime(entry.folder)  # pruning goes by this
    launch = Governor(step, step.use_threads) if step.use_threads else step
    return Compiled(launch, discard=entry.discard)


def _build_missing(traces: dict[cache.Entry, Trace], threads: int) -> None:
    say("Compiling the training step. This happens once for these networks and batch sizes.")
    start = time.perf_counter()
    with ExitStack() as locks:
        for entry in sorted(traces, key=str):  # in one order, so that two runs cannot deadlock
            entry.folder.mkdir(parents=True, exist_ok=True)
            locks.enter_context(FileLock(entry.folder / ".lock"))
        # Another run may have built some meanwhile.
        if traces := {entry: trace for entry, trace in traces.items() if not entry.library()}:
            _build_in_child(traces, threads)
    cache.prune()
    say(f"Compiled in {time.perf_counter() - start:.0f} s; kept in {cache.cache_folder()}")


def _build_in_child(traces: dict[cache.Entry, Trace], threads: int) -> None:
    folder = next(iter(traces)).folder
    scratch = folder / ".building"
    env = {"TORCHINDUCTOR_CACHE_DIR": str(scratch), "CUDA_VISIBLE_DEVICES": ""}
    header = cache.header_for(library.HEADERS, str(find_compiler()))
    with ExitStack() as stack:
        shutil.rmtree(scratch, ignore_errors=True)  # what a killed run left
        scratch.mkdir()
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        log = stack.enter_context(open(folder / "build.log", "ab"))
        arguments = list(traces.values()), threads, scratch, header
        child = Child(build.build_all, *arguments, name="The build", env=env, output=log, grace=0)
        try:
            built = stack.enter_context(closing(child)).recv()
        except RunError as error:
            log.write(f"{error}\n".encode())
            raise RunError(f"{str(error).splitlines()[-1]} (see {log.name})") from error
        for entry, path in zip(traces, built, strict=True):
            entry.publish(path)
