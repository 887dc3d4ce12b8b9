"""A step: a function of tensors, called from the NumPy side of the loop."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlcli import console
from rlcli.engine.agreement import Comparison
from rlcli.engine.cuda.gpu import Job
from rlcli.engine.cuda.transfers import Transfers
from rlcli.engine.nested import leaves, map_leaves
from rlcli.engine.rng import fork_rng
from rlcli.spaces import Arrays

StepFunction = Callable[..., tuple[dict[str, Tensor], ...]]


@contextmanager
def dry_run(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Undo whatever the block does to `module` and to the random generators."""
    state = copy.deepcopy(module.state_dict())
    try:
        with fork_rng(device):
            yield
    finally:
        module.load_state_dict(state)


def headline(error: Exception) -> str:
    """The first line of an error's message. A compiler's can run to pages."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


class Compiled(NamedTuple):
    """A compiled function or CUDA graph that does the device's part of a step."""

    launch: Job
    otherwise: str = "eagerly"  # how the step runs if this is rejected
    discard: Job = lambda: None


class Step:
    """Calls `function` on the arrays in `inputs`, which the caller fills in place between calls.

    The function may change `module` in place. It returns dicts of tensors, and a call returns them
    as dicts of arrays that the next call overwrites. Because every tensor stays where it is, a
    compiled function or a CUDA graph can replace the eager one with no arguments at all.
    """

    def __init__(
        self, function: StepFunction, inputs: Any, module: nn.Module, device: torch.device
    ) -> None:
        """If `inputs` are tensors on the device, the results stay there too."""
        self.function, self._module, self._device, self._arrays = function, module, device, inputs
        self.transfers = Transfers(device)
        self.inputs = map_leaves(np.ndarray, self.transfers.inbound, inputs)
        with dry_run(module, device):
            example = function(*self.inputs)
        self._results = map_leaves(Tensor, lambda x: x.new_zeros(x.shape), example)
        self.outputs: tuple[Arrays, ...] = self._results
        if not leaves(Tensor, inputs):
            self.outputs = map_leaves(Tensor, self.transfers.outbound, self._results)
        self.is_proven = False  # a compiled form has agreed with the eager one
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

    def accelerate(self, *candidates: Compiled, say: Callable[[str], None] = console.say) -> None:
        """Take the first of `candidates` that agrees with the eager step on the next call.

        The comparison waits for that call because only then do the inputs hold real data.
        """

        def choose_then_run() -> None:
            self._run = self._choose(candidates, say)
            self.is_proven = self.accelerated
            self._run()

        self._run = choose_then_run

    def _choose(self, candidates: tuple[Compiled, ...], say: Callable[[str], None]) -> Job:
        on_host = map_leaves(np.ndarray, torch.from_numpy, (self._arrays, self.outputs))
        inputs, outputs = leaves(Tensor, on_host[0]), leaves(Tensor, (on_host[1], self._results))
        comparison = Comparison(self._eager, self._module, self._device, inputs, outputs)
        for launch, otherwise, discard in candidates:
            try:
                if comparison.accepts(run := self.transfers.awaited(launch)):
                    return run
                discard()
                say(f"Running {otherwise}: a compiled step disagreed with the eager one.")
            except Exception as error:
                say(f"Running {otherwise}: a compiled step failed: {headline(error)}")
        return self._eager
