"""Setting the process up to compute on a device, and putting its settings back afterwards."""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from rlcli.engine.cpu import openmp
from rlcli.engine.cuda import gpu
from rlcli.errors import RunError


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


@contextmanager
def computing(device: torch.device, threads: int) -> Iterator[None]:
    """Tune torch for training within the block."""
    _keep_freed_memory()
    was_flushing = sys.float_info.min / 2 == 0
    _flush_denormals(True)  # decayed optimiser state would slow each step severalfold
    try:
        with (
            using_threads(threads),
            openmp.sleeping_when_crowded(threads),
            gpu.selected(device) if device.type == "cuda" else nullcontext(),
        ):
            yield
    except torch.OutOfMemoryError as error:
        raise RunError(
            f"{device} ran out of memory. Lower algo.batch_size, algo.hidden or env.num_envs, "
            "or choose another device."
        ) from error
    finally:
        _flush_denormals(was_flushing)


def _flush_denormals(flush: bool) -> None:
    """Set the mode of every thread, or results would depend on which did the arithmetic."""
    torch.set_flush_denormal(flush)
    openmp.restart_threads()


def _keep_freed_memory() -> None:
    """Stop glibc from returning each step's activations to the kernel, only to fault them back."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 1 << 25)
