"""What training asks of a CUDA card: memory, transfers that do not wait, and graphs."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

Job = Callable[[], object]

_WARMUP_RUNS = 3  # so that libraries pick their kernels and allocate before the capture


def is_gpu(device: torch.device) -> bool:
    return device.type != "cpu"


def free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0]


def wait(device: torch.device) -> None:
    torch.cuda.synchronize(device)


def sendable(array: np.ndarray, device: torch.device) -> Tensor:
    """`array` in memory from which `device` can copy while the caller goes on."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if is_gpu(device) else tensor


def send(array: np.ndarray, device: torch.device) -> Tensor:
    return sendable(array, device).to(device, non_blocking=True)


def capture(job: Job) -> Job:
    """`job` as one launch. This runs it a few times, so the caller must undo its effects."""
    side_stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    side_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream):
        for _ in range(_WARMUP_RUNS):
            job()
    torch.cuda.current_stream().wait_stream(side_stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side_stream):
        job()
    return graph.replay
