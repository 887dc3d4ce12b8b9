"""How a step's arrays reach the device that computes, and its results come back."""

import numpy as np
import torch
from torch import Tensor

from rlcli.engine.cuda import gpu
from rlcli.engine.cuda.gpu import Job


class Transfers:
    """On the CPU there are none: an array and its tensor share their memory."""

    def inbound(self, array: np.ndarray) -> Tensor:
        """The tensor in which a job finds what `array` holds."""
        return torch.from_numpy(array)

    def outbound(self, tensor: Tensor) -> np.ndarray:
        """The array in which the caller finds what a job left in `tensor`."""
        return tensor.numpy()

    def around(self, job: Job) -> Job:
        """All of the device's part: the uploads, `job` and the downloads."""
        return job

    def awaited(self, launch: Job) -> Job:
        """The host's part too: hand over the inputs, `launch`, and wait for the results."""
        return launch


class PinnedTransfers(Transfers):
    """Through pinned memory that stays where it is, so that a graph can hold the copies too."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._staging: list[tuple[np.ndarray, np.ndarray]] = []
        self._uploads: list[tuple[Tensor, Tensor]] = []
        self._downloads: list[tuple[Tensor, Tensor]] = []

    def inbound(self, array: np.ndarray) -> Tensor:
        pinned = gpu.sendable(array, self._device)
        tensor = pinned.to(self._device, copy=True)
        self._staging.append((array, pinned.numpy()))
        self._uploads.append((pinned, tensor))
        return tensor

    def outbound(self, tensor: Tensor) -> np.ndarray:
        pinned = tensor.cpu().pin_memory()
        self._downloads.append((tensor, pinned))
        return pinned.numpy()

    def around(self, job: Job) -> Job:
        def launch() -> None:
            for source, target in self._uploads:
                target.copy_(source, non_blocking=True)
            job()
            for source, target in self._downloads:
                target.copy_(source, non_blocking=True)

        return launch

    def awaited(self, launch: Job) -> Job:
        def run() -> None:
            for array, pinned in self._staging:
                pinned[...] = array
            launch()
            gpu.wait(self._device)

        return run
