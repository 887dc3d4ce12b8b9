"""A step: a function of tensors, called from the NumPy side of the loop."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlcli.console import say
from rlcli.engine.cuda import gpu
from rlcli.engine.cuda.gpu import Job
from rlcli.engine.cuda.transfers import PinnedTransfers, Transfers
from rlcli.engine.internals import tree_leaves, tree_map_only
from rlcli.engine.rng import fork_rng
from rlcli.spaces import Arrays

Tensors = dict[str, Tensor]
StepFunction = Callable[..., tuple[Tensors, ...]]


@contextmanager
def rehearsal(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Undo whatever the block does to `module` and to torch's random generators."""
    state = copy.deepcopy(module.state_dict())
    try:
        with fork_rng(device):
            yield
    finally:
        module.load_state_dict(state)


class StandIn(NamedTuple):
    """A faster way to do the device's part of a step."""

    launch: Job
    otherwise: str = "eagerly"  # how the step runs if this one disagrees with it
    discard: Job = lambda: None


class Step:
    """Calls `function` on the arrays in `inputs`, which the caller fills in place between calls.

    The function may change `module` in place. It returns dicts of tensors, and a call returns them
    as dicts of arrays that the next call overwrites. Because every tensor stays where it is, a
    compiled function or a CUDA graph can stand in for the eager one with no arguments at all.
    """

    def __init__(
        self, function: StepFunction, inputs: Any, module: nn.Module, device: torch.device
    ) -> None:
        self.function, self._module, self._device = function, module, device
        self.transfers = PinnedTransfers(device) if gpu.is_gpu(device) else Transfers()
        self.inputs = tree_map_only(np.ndarray, self.transfers.inbound, inputs)
        with rehearsal(module, device):
            example = function(*self.inputs)
        self._results = tree_map_only(Tensor, lambda x: x.new_zeros(x.shape), example)
        self.outputs: tuple[Arrays, ...] = tree_map_only(
            Tensor, self.transfers.outbound, self._results
        )
        self._run = self._eager = self.transfers.awaited(self.transfers.around(self.compute))

    def __call__(self) -> tuple[Arrays, ...]:
        self._run()
        return self.outputs

    @property
    def accelerated(self) -> bool:
        return self._run is not self._eager

    def compute(self) -> None:
        """The eager step, from tensors on the device to tensors on the device."""
        for found, kept in zip(self.function(*self.inputs), self._results, strict=True):
            for name, result in found.items():
                kept[name].copy_(result.detach())

    def accelerate(self, *stand_ins: StandIn) -> None:
        """Take the first of `stand_ins` that agrees with the eager step on the next call.

        The check waits for that call because only then do the inputs hold real data.
        """

        def choose_then_run() -> None:
            self._run, expected = self._eager, self._effects(self._eager)
            for launch, otherwise, discard in stand_ins:
                run = self.transfers.awaited(launch)
                if all(map(_agree, expected, self._effects(run))):
                    self._run = run
                    break
                discard()
                say(f"Running {otherwise}: a compiled step disagreed with the eager one.")
            self._run()

        self._run = choose_then_run

    def _effects(self, run: Job) -> list[Tensor]:
        for left_over in tree_leaves(self._results):
            left_over.zero_()
        for left_over in tree_leaves(self.outputs):
            left_over.fill(0)
        with rehearsal(self._module, self._device):
            run()
            weights = nn.utils.parameters_to_vector(self._module.parameters())
            outputs = map(torch.from_numpy, tree_leaves(self.outputs))
            return [x.detach().clone() for x in (weights, *self._module.buffers(), *outputs)]


def _agree(expected: Tensor, found: Tensor) -> bool:
    if expected.numel() == 0:
        return True
    expected, found = expected.double(), found.double()
    tolerance = 1e-6 + 1e-4 * float(expected.nan_to_num(0, 0, 0).abs().max())
    close = torch.isclose(found, expected, rtol=1e-3, atol=tolerance, equal_nan=True)
    # Adam turns a gradient that is all rounding error into a full step, so a few may stray.
    return float(close.double().mean()) >= 0.98
