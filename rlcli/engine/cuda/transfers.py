"""How a step's arrays reach the device that computes, and its results come back."""

import numpy as np
import torch
from torch import Tensor

from rlcli.engine.cuda import gpu
from rlcli.engine.cuda.gpu import Job


class Transfers:
    """Copies through pinned memory that stays where it is, so that a graph can hold them too.

    On the CPU there are none: an array and its tensor share their memory.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._staging: list[tuple[np.ndarray, np.ndarray]] = []
        self._uploads: list[tuple[Tensor, Tensor]] = []
        self._downloads: list[tuple[Tensor, Tensor]] = []

    def inbound(self, array: np.ndarray) -> Tensor:
        """The tensor in which a job finds what `array` holds."""
        tensor = on_host = gpu.sendable(array, self._device)
        if gpu.is_gpu(self._device):
            tensor = on_host.to(self._device, copy=True)
            self._staging.append((array, on_host.numpy()))
            self._uploads.append((on_host, tensor))
        return tensor

    def outbound(self, tensor: Tensor) -> np.ndarray:
        """The array in which the caller finds what a job left in `tensor`."""
        on_host = tensor
        if gpu.is_gpu(self._device):
            on_host = tensor.cpu().pin_memory()
            self._downloads.append((tensor, on_host))
        return on_host.numpy()

    def around(self, job: Job) -> Job:
        """All of the device's part: the uploads, `job` and the downloads."""

        def launch() -> None:
            for source, target in self._uploads:
                target.copy_(source, non_blocking=True)
            job()
            for source, target in self._downloads:
                target.copy_(source, non_blocking=True)

        return launch

    def awaited(self, launch: Job) -> Job:
        """The host's part too: hand over the inputs, `launch`, and wait for the results."""

        def run() -> None:
            for array, pinned in self._staging:
                pinned[...] = array
            launch()
            gpu.wait(self._device)

        return run if self._uploads or self._downloads else launch
