"""Arrays that the loop writes with NumPy and that steps read as tensors."""

import numpy as np
import torch
from torch import Tensor

from rlcli.engine.cuda import gpu
from rlcli.machine import require_memory
from rlcli.spaces import Arrays


def row_bytes(example: Arrays) -> int:
    return sum(array[0].nbytes for array in example.values())


class Columns:
    """`rows` rows of each array in `example`. On the CPU, arrays and tensors share their memory."""

    def __init__(self, example: Arrays, rows: int, what: str, remedy: str) -> None:
        self.nbytes = rows * row_bytes(example)
        require_memory(self.nbytes, what, remedy)
        # np.zeros takes memory from the system only as it is written.
        self.arrays = {k: np.zeros((rows, *v.shape[1:]), v.dtype) for k, v in example.items()}
        self.tensors: dict[str, Tensor] = {k: torch.from_numpy(v) for k, v in self.arrays.items()}
        self._card: torch.device | None = None

    def mirror_on(self, device: torch.device) -> None:
        """Keep the tensors on `device`, where `upload` brings them up to date."""
        if gpu.is_gpu(device):
            self.tensors = {k: torch.zeros_like(v, device=device) for k, v in self.tensors.items()}
            self._card = device

    def upload(self, rows: slice = slice(None)) -> None:
        if self._card is not None:
            for name, array in self.arrays.items():
                source = gpu.sendable(array[rows], self._card)
                self.tensors[name][rows].copy_(source, non_blocking=True)
