"""Arrays that the loop writes with NumPy and that steps read as tensors."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from rlcli.engine.cuda import gpu
from rlcli.machine import require_memory
from rlcli.placement import is_placed, on_host
from rlcli.spaces import Arrays


class Columns:
    """`rows` rows of each array in `example`. On the CPU, arrays and tensors share their memory."""

    def __init__(self, example: Arrays, rows: int, what: str, remedy: str) -> None:
        example = on_host({name: array[:1] for name, array in example.items()})
        self.nbytes = rows * sum(array[0].nbytes for array in example.values())
        require_memory(self.nbytes, what, remedy)
        # np.zeros takes memory from the system only as it is written.
        self.arrays = {k: np.zeros((rows, *v.shape[1:]), v.dtype) for k, v in example.items()}
        self.tensors: dict[str, Tensor] = {k: torch.from_numpy(v) for k, v in self.arrays.items()}
        self._gpu: torch.device | None = None

    def mirror_on(self, device: torch.device, placed: Iterable[str] = ()) -> None:
        """Keep the tensors on `device`, where `upload` brings them up to date.

        The columns in `placed` are written there directly, and have no copy on the host.
        """
        if gpu.is_gpu(device):
            self.tensors = {k: torch.zeros_like(v, device=device) for k, v in self.tensors.items()}
            self.arrays.update({name: self.tensors[name] for name in placed})  # type: ignore[misc]
            self._gpu = device

    def upload(self, rows: slice = slice(None)) -> None:
        if self._gpu is not None:
            for name, array in self.arrays.items():
                if not is_placed(array):
                    source = gpu.sendable(array[rows], self._gpu)
                    self.tensors[name][rows].copy_(source, non_blocking=True)
