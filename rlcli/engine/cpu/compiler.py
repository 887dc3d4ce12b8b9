"""From traces to compiled functions: load each from the cache, and build those that are missing.

Each build has a process of its own. That keeps the compiler's imports and global state out of the
trainer, and lets a signal stop the build at once.
"""

import gc
import os
import shutil
import sys
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock
from torch import Tensor

from rlcli.console import say
from rlcli.engine.cpu import cache, thread_switch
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
        except (RuntimeError, OSError):
            missing[entry] = trace
    if not missing:
        return functions
    _build_missing(missing, threads)
    return list(map(_load, entries, inputs))


def _load(entry: cache.Entry, tensors: list[Tensor]) -> Compiled:
    from rlcli.engine.internals import load_library

    if (library := entry.library()) is None:
        raise FileNotFoundError(f"the build in {entry.folder} has gone")
    try:
        launch = partial(load_library(library), tensors)
    except RuntimeError:  # as when a library that it links to has changed
        entry.discard()
        raise
    with suppress(OSError):  # a cache may be read-only
        os.utime(entry.folder)  # pruning goes by this
    use_threads = thread_switch.of(library)
    return Compiled(Governor(launch, use_threads) if use_threads else launch, discard=entry.discard)


def _build_missing(traces: dict[cache.Entry, Trace], threads: int) -> None:
    say("Compiling the training step. This happens once for these networks and batch sizes.")
    start, builds = time.perf_counter(), {}
    with ExitStack() as stack:
        for entry in sorted(traces, key=str):  # in one order, so that two runs cannot deadlock
            entry.folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(entry.folder / ".lock"))
            if entry.library() is None:  # another run may have built it meanwhile
                scratch = entry.folder / ".building"
                shutil.rmtree(scratch, ignore_errors=True)  # what a killed run left
                stack.callback(shutil.rmtree, scratch, ignore_errors=True)
                log = stack.enter_context(open(entry.folder / "build.log", "ab"))
                env = {"TORCHINDUCTOR_CACHE_DIR": str(scratch), "CUDA_VISIBLE_DEVICES": ""}
                arguments = traces[entry], threads, scratch
                child = Child(_build, *arguments, name="The build", env=env, output=log, grace=0)
                builds[entry] = stack.enter_context(closing(child)), log
        for entry, (child, log) in builds.items():
            try:
                entry.publish(child.recv())
            except RunError as error:
                log.write(f"{error}\n".encode())
                raise RunError(f"{str(error).splitlines()[-1]} (see {log.name})") from error
    cache.prune()
    say(f"Compiled in {time.perf_counter() - start:.0f} s; kept in {cache.cache_folder()}")


def _build(pipe: object, trace: Trace, threads: int, scratch: Path) -> Path:
    gc.disable()  # a short life spent making small objects
    from rlcli.engine.cpu import lowerings, matmul
    from rlcli.engine.internals import build_library

    lowerings.register()
    return build_library(partial(trace.replay, swaps=matmul.SWAPS), trace.inputs, threads, scratch)
