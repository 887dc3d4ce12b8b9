"""Choosing a device and a thread count, and setting the process up to compute on them."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from rlcli import machine
from rlcli.engine.internals import linked_libraries
from rlcli.errors import RunError, UsageError

# Multiply-adds in one forward pass over a minibatch, from which on each choice pays.
_WORK_FOR_TWO_THREADS = 2_000_000
_WORK_FOR_THREADS = 20_000_000
_WORK_FOR_GPU = 8_000_000
_MAX_AUTO_THREADS = 8
_FENV_BYTES = 64  # room for C's fenv_t


def choose_device(wanted: str | int, work: int) -> torch.device:
    """The device for the `device` setting. Small networks run faster on the CPU."""
    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if wanted == "cpu" or (wanted == "auto" and (cards == 0 or work < _WORK_FOR_GPU)):
        return torch.device("cpu")
    index = 0 if wanted in ("auto", "cuda") else int(str(wanted).removeprefix("cuda:"))
    if index >= cards:
        raise UsageError(
            f"device={wanted} asks for GPU {index}, but torch sees {cards} GPU(s) here. "
            "device=auto takes a GPU if there is one, or else the CPU."
        )
    return torch.device("cuda", index)


def choose_threads(
    wanted: str | int, work: int, device: torch.device, compiled: bool, envs_need_cores: bool
) -> int:
    """The count for the `threads` setting."""
    if isinstance(wanted, int):
        return wanted
    if device.type != "cpu":
        return 1
    if work >= _WORK_FOR_THREADS:
        return min(machine.cores(), _MAX_AUTO_THREADS)
    # A compiled step drops a thread that does not pay, but cannot see it slow down the envs.
    may_pay = work >= _WORK_FOR_TWO_THREADS and compiled and not envs_need_cores
    return min(machine.cores(), 2) if may_pay else 1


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
    with using_threads(threads):
        _flush_denormals(True)  # decayed optimiser state would slow each step severalfold
        try:
            with _on_card(device) if device.type == "cuda" else nullcontext():
                yield
        except torch.OutOfMemoryError as error:
            raise RunError(
                f"{device} ran out of memory. Lower algo.batch_size, algo.hidden or env.num_envs, "
                "or choose another device."
            ) from error
        finally:
            _flush_denormals(False)


def _flush_denormals(flush: bool) -> None:
    """On every thread, or results would depend on which of them did the arithmetic."""
    torch.set_flush_denormal(flush)
    native = linked_libraries()
    if hasattr(native, "GOMP_parallel"):  # GNU's threads keep the mode that they started with
        mode = ctypes.create_string_buffer(_FENV_BYTES)
        native.fegetenv(mode)
        native.GOMP_parallel(native.fesetenv, mode, torch.get_num_threads(), 0)


@contextmanager
def _on_card(device: torch.device) -> Iterator[None]:
    # cuDNN's other convolutions sum in an order that changes from run to run.
    with torch.cuda.device(device), torch.backends.cudnn.flags(enabled=True, deterministic=True):
        yield


def _keep_freed_memory() -> None:
    """Stop glibc from returning each step's activations to the kernel, only to fault them back."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 1 << 25)
