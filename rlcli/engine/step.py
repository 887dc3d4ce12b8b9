"""A step: a function of tensors, called from the NumPy side of the loop."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlcli.console import say
from rlcli.engine.device import generator_states, set_generator_states
from rlcli.engine.internals import tree_leaves, tree_map_only
from rlcli.spaces import Arrays

Tensors = dict[str, Tensor]
StepFunction = Callable[..., tuple[Tensors, ...]]


@contextmanager
def rehearsal(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Undo whatever the block does to `module` and to torch's random generators."""
    state, generators = copy.deepcopy(module.state_dict()), generator_states(device)
    try:
        yield
    finally:
        module.load_state_dict(state)
        set_generator_states(device, generators)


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
        self._host_inputs = tree_map_only(np.ndarray, torch.from_numpy, inputs)
        self.inputs = tree_map_only(Tensor, lambda host: host.to(device), self._host_inputs)
        with rehearsal(module, device):
            example = function(*self.inputs)
        self._outputs = tree_map_only(Tensor, self._host_like, example)
        self.outputs: tuple[Arrays, ...] = tree_map_only(Tensor, Tensor.numpy, self._outputs)
        self._uploads = [
            (host, torch.empty_like(host, pin_memory=True), remote)
            for host, remote in zip(
                *map(tree_leaves, (self._host_inputs, self.inputs)), strict=True
            )
            if remote.is_cuda
        ]
        self._run: Callable[[], object] = self.run_eagerly
        self.accelerated = False

    def _host_like(self, tensor: Tensor) -> Tensor:
        return torch.zeros(tensor.shape, dtype=tensor.dtype, pin_memory=tensor.is_cuda)

    def __call__(self) -> tuple[Arrays, ...]:
        for host, pinned, _ in self._uploads:
            pinned.copy_(host)
        self._run()
        if self._uploads:
            torch.cuda.synchronize(self._device)  # the loop's one wait: it reads the outputs next
        return self.outputs

    def run_eagerly(self) -> None:
        for _, pinned, remote in self._uploads:
            remote.copy_(pinned, non_blocking=True)
        for results, outputs in zip(self.function(*self.inputs), self._outputs, strict=True):
            for name, result in results.items():
                outputs[name].copy_(result.detach(), non_blocking=True)

    def accelerate(self, fast: Callable[[], object], discard: Callable[[], None]) -> None:
        """Let `fast` stand in, provided that it agrees with the eager step on the next call.

        The check waits for that call because only then do the inputs hold real data.
        """

        def check_then_run() -> None:
            with rehearsal(self._module, self._device):
                expected = self._effects(self.run_eagerly)
            with rehearsal(self._module, self._device):
                found = self._effects(fast)
            self.accelerated = all(map(_agree, expected, found))
            if not self.accelerated:
                discard()
                say("Running eagerly: a compiled step disagreed with the eager one.")
            self._run = fast if self.accelerated else self.run_eagerly
            self._run()

        self._run, self.accelerated = check_then_run, True

    def _effects(self, run: Callable[[], object]) -> list[Tensor]:
        run()
        if self._uploads:
            torch.cuda.synchronize(self._device)
        state = nn.utils.parameters_to_vector(self._module.parameters()), *self._module.buffers()
        return [tensor.detach().clone() for tensor in (*state, *tree_leaves(self._outputs))]


def _agree(expected: Tensor, found: Tensor) -> bool:
    if expected.numel() == 0:
        return True
    expected, found = expected.double(), found.double()
    tolerance = 1e-6 + 1e-4 * float(expected.nan_to_num(0, 0, 0).abs().max())
    close = torch.isclose(found, expected, rtol=1e-3, atol=tolerance, equal_nan=True)
    # Adam turns a gradient that is all rounding error into a full step, so a few may stray.
    return float(close.double().mean()) >= 0.98
