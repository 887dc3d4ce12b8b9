"""The process that compiles one tape: `python -m rlcli.engine.builder FOLDER THREADS < tape`.

Builds get a process each so that they run side by side, stop at once on a signal, and keep the
compiler's imports and global state out of the trainer.
"""

import gc
import os
import pickle
import shutil
import sys
from pathlib import Path

from filelock import FileLock

from rlcli.engine.cache import Entry


def build(entry: Entry, threads: int) -> None:
    scratch = entry.folder / ".building"
    shutil.rmtree(scratch, ignore_errors=True)  # what a killed build left
    scratch.mkdir()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch)

    import torch

    from rlcli.engine.internals import build_library
    from rlcli.engine.products import SWAPS

    tape = pickle.load(sys.stdin.buffer)  # from the process that started this one

    def step(*inputs: torch.Tensor) -> tuple[()]:
        tape.play(inputs, SWAPS)
        return ()

    torch.set_num_threads(threads)
    try:
        entry.publish(build_library(step, tape.inputs, threads, scratch))
    finally:
        shutil.rmtree(scratch)


def main(folder: str, threads: str) -> None:
    gc.disable()  # a short life spent making small objects
    entry = Entry(Path(folder))
    with FileLock(entry.folder / ".lock"):
        if entry.library() is None:  # or else another run built it while this one waited
            build(entry, int(threads))


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # tearing down torch takes a second
