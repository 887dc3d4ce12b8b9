"""Arrays that the loop writes with NumPy and that steps read as tensors."""

import numpy as np
import torch
from torch import Tensor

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
        self._host = {name: torch.from_numpy(array) for name, array in self.arrays.items()}
        self.tensors: dict[str, Tensor] = self._host
        self.is_mirrored = False

    def mirror_on(self, device: torch.device) -> None:
        """Keep a copy on `device` for steps to read. `upload` brings it up to date."""
        if device.type != "cpu":
            self.tensors = {k: torch.zeros_like(v, device=device) for k, v in self._host.items()}
            self.is_mirrored = True

    def upload(self, rows: slice = slice(None)) -> None:
        if self.is_mirrored:
            for name, host in self._host.items():
                self.tensors[name][rows].copy_(host[rows], non_blocking=True)
