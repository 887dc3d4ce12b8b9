"""What training asks of a GPU: memory, transfers that do not wait, and graphs."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

Job = Callable[[], object]

_WARMUP_RUNS = 3  # so that libraries pick their kernels and allocate before the capture


def is_gpu(device: torch.device) -> bool:
    return device.type != "cpu"


def is_named(device: torch.device, dlpack: tuple[int, int] | None) -> bool:
    """Whether `device` is a GPU, and the one that DLPack names."""
    return is_gpu(device) and torch.empty(1, device=device).__dlpack_device__() == dlpack


@contextmanager
def selected(device: torch.device) -> Iterator[None]:
    """Make `device` the current GPU, with only those convolutions that repeat exactly."""
    cudnn = torch.backends.cudnn  # its `flags` would also reset TF32 and the rest
    previous = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        with torch.cuda.device(device):
            yield
    finally:
        cudnn.deterministic, cudnn.benchmark = previous


def free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0]


def wait(device: torch.device) -> None:
    torch.cuda.synchronize(device)


def sendable(array: np.ndarray, device: torch.device) -> Tensor:
    """`array` in memory from which `device` can copy while the caller goes on."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if is_gpu(device) else tensor


def send(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """A tensor is there already."""
    if isinstance(array, Tensor):
        return array
    return sendable(array, device).to(device, non_blocking=True)


def capture(job: Job) -> Job:
    """`job` as one launch. This runs it a few times, so the caller must undo its effects."""
    was_collecting = gc.isenabled()
    gc.disable()  # freeing an old graph or pinned memory would invalidate the capture
    try:
        return _record_graph(job)
    except Exception:
        # Torch 2.11 leaves the generator in capture mode until some capture has succeeded.
        _record_graph(lambda: torch.zeros(1, device="cuda"))
        raise
    finally:
        if was_collecting:
            gc.enable()


def _record_graph(job: Job) -> Job:
    """Without `torch.cuda.graph`, which leaves its stream current if the capture fails."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        try:
            for _ in range(_WARMUP_RUNS):
                job()
        finally:
            torch.cuda.synchronize()
        graph.capture_begin(capture_error_mode="thread_local")  # an env's threads may use the GPU
        try:
            job()
        finally:
            graph.capture_end()
    return graph.replay
