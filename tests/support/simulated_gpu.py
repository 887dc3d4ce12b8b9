"""The CPU in the role of a GPU, so that all but CUDA's own calls runs on any machine."""

from contextlib import contextmanager
from unittest.mock import patch

import torch

from rlcli.engine.cuda import gpu


def capture(job):
    job()
    return job


@contextmanager
def simulated_gpu(free_memory=2**40, capture=capture):
    """The "GPU" has copies of its own, so whatever is not sent to it is missed."""
    with (
        patch.multiple(
            gpu,
            is_gpu=lambda device: True,
            free_memory=lambda device: free_memory,
            wait=lambda device: None,
            capture=capture,
        ),
        patch.object(torch.Tensor, "pin_memory", torch.Tensor.clone),
    ):
        yield
