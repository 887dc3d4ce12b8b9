"""The process that compiles tapes: `python -m rlcli.engine.cpu.builder THREADS FOLDER... < tapes`.

Building apart from the trainer keeps the compiler's imports and global state out of it, and lets
a signal stop the build at once. The compiler is imported once, and then forked for each tape.
"""

import gc
import multiprocessing
import os
import pickle
import shutil
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from rlcli.engine.cpu.cache import Entry

if TYPE_CHECKING:
    from rlcli.engine.trace import Tape


def build(entry: Entry, tape: "Tape", threads: int) -> None:
    from rlcli.engine.cpu.matmul import SWAPS
    from rlcli.engine.internals import build_library

    scratch = entry.folder / ".building"
    shutil.rmtree(scratch, ignore_errors=True)  # what a killed build left
    scratch.mkdir()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch)
    try:
        entry.publish(build_library(partial(tape.play, swaps=SWAPS), tape.inputs, threads, scratch))
    finally:
        shutil.rmtree(scratch)


def build_all(entries: list[Entry], threads: int) -> bool:
    # Another run may have built them while this one waited for the locks.
    wanted = [entry.library() is None for entry in entries]
    if not any(wanted):
        return True
    from rlcli.engine import internals
    from rlcli.engine.cpu import lowerings

    internals.import_compiler()
    lowerings.register()
    tapes = pickle.load(sys.stdin.buffer)  # from the process that started this one
    forks = [
        multiprocessing.get_context("fork").Process(target=build, args=(entry, tape, threads))
        for entry, tape, is_wanted in zip(entries, tapes, wanted, strict=True)
        if is_wanted
    ]
    for fork in forks:
        fork.start()
    for fork in forks:
        fork.join()
    return not any(fork.exitcode for fork in forks)


def main(threads: str, *folders: str) -> bool:
    gc.disable()  # a short life spent making small objects
    with ExitStack() as locks:
        for folder in sorted(folders):  # in one order, so that two builders cannot deadlock
            locks.enter_context(FileLock(Path(folder, ".lock")))
        return build_all([Entry(Path(folder)) for folder in folders], int(threads))


if __name__ == "__main__":
    os._exit(0 if main(*sys.argv[1:]) else 1)  # tearing down the compiler would take a second
