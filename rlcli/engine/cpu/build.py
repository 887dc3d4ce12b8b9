"""What the build's own process does: from traces to C++, and from that to shared libraries."""

import gc
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from filelock import FileLock

from rlcli.engine.cpu import library
from rlcli.engine.trace import Trace
from rlcli.errors import RunError


def build_all(
    pipe: object, traces: list[Trace], threads: int, scratch: Path, header: Path
) -> list[Path]:
    """Import the compiler, which takes seconds, and then fork for each trace if that is safe."""
    gc.disable()  # a short life spent making small objects
    from rlcli.engine.cpu import lowerings

    sources = [scratch / f"step{number}.cpp" for number in range(len(traces))]
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    with ProcessPoolExecutor(len(traces), context, initializer=lowerings.register) as pool:
        return list(pool.map(partial(_build, threads=threads, header=header), traces, sources))


def _build(trace: Trace, source: Path, threads: int, header: Path) -> Path:
    from rlcli.engine.cpu import matmul
    from rlcli.engine.internals import write_cpp

    code = write_cpp(partial(trace.replay, swaps=matmul.SWAPS), trace.inputs, threads)
    source.write_text(library.source(*code, trace.inputs))
    try:
        return _compile(source, "-include", _precompiled(header))
    except RunError:  # it may be damaged, or another run may have pruned it
        header.unlink(missing_ok=True)
        return _compile(source, "-include", _precompiled(header))


def _precompiled(header: Path) -> Path:
    """The shortest trace gets here first, and does this while the others are still in Python."""
    header.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(header.with_suffix(".lock")):
        if not header.exists():
            draft = header.with_stem("draft")
            draft.write_text(library.HEADERS)
            precompiled = _compile(draft)
            precompiled.replace(f"{header}{precompiled.suffix}")
            header.write_text(library.HEADERS)
        os.utime(header.parent)  # pruning goes by this
    return header


def _compile(source: Path, *flags: str | Path) -> Path:
    from rlcli.engine.internals import compile_command

    command, output = compile_command(source.name)  # which would not quote a folder's name
    # Torch's headers raise thousands of warnings, which take seconds to print.
    if subprocess.run([*command, "-w", *flags], cwd=source.parent, check=False).returncode:
        raise RunError(f"{Path(command[0]).name} could not compile {source.name}")
    return source.parent / output
