"""Makes a run's steps, and swaps in compiled functions or CUDA graphs where that is safe."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from rlcli.console import say
from rlcli.engine.cpu import compiler
from rlcli.engine.cuda import gpu
from rlcli.engine.optimizer import FlatWeights
from rlcli.engine.step import Compiled, Step, StepFunction, dry_run, headline
from rlcli.engine.trace import NotTraceableError, Trace, record, record_twice

_UNFUSED = "without fused kernels"


def foreign_classes(module: nn.Module) -> list[str]:
    """The classes within `module` that neither rlcli nor torch.nn defines."""
    classes = {type(part) for part in module.modules()}
    return sorted(
        c.__name__ for c in classes if not c.__module__.startswith(("rlcli.", "torch.nn."))
    )


class Backend:
    """The steps that read and change `module`, which is on `device`."""

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self.module, self.device = module, device
        self.steps: list[Step] = []
        self._say_once = cache(say)  # steps often fail alike
        for part in module.modules():
            if isinstance(part, FlatWeights):
                part.tie()  # a move to another device unties them

    @property
    def name(self) -> str:
        if not all(step.accelerated for step in self.steps):
            return "eager"
        return "cuda-graph" if gpu.is_gpu(self.device) else "compiled"

    def include(self, other: nn.Module) -> None:
        """Let the steps that are made from now on change `other` too."""
        self.module = nn.ModuleList([self.module, other])

    def step(self, function: StepFunction, *inputs: Any) -> Step:
        self.steps.append(Step(function, inputs, self.module, self.device))
        return self.steps[-1]

    def accelerate(self) -> None:
        """Compile or capture every step made so far. If that fails in any way, they stay eager."""
        foreign = foreign_classes(self.module)
        try:
            with dry_run(self.module, self.device):
                traced = [(record_twice if foreign else record)(s.compute) for s in self.steps]
                if gpu.is_gpu(self.device):
                    self._capture(traced)
                else:
                    functions = compiler.compile_traces(traced, torch.get_num_threads())
                    for step, function in zip(self.steps, functions, strict=True):
                        step.accelerate(function, say=self._say_once)
        except NotTraceableError as reason:
            culprit = ", ".join(foreign) or "the step"
            say(f"Running eagerly: {culprit} cannot be compiled, because {reason}.")
        except Exception as error:  # another version of torch may break any private name
            say(f"Running eagerly: compiling failed: {headline(error)}")

    def close(self) -> None:
        """Free the steps, and the buffers and graphs that they hold, without waiting for `gc`."""
        while self.steps:
            vars(self.steps.pop()).clear()

    def _capture(self, traced: list[tuple[Trace, list[Tensor]]]) -> None:
        """Give each step a graph of fused kernels, and one of the eager kernels to fall back on."""
        from rlcli.engine.internals import fuse

        plain = [gpu.capture(step.transfers.around(step.compute)) for step in self.steps]
        say("Fusing the training step's kernels.")
        for step, graph, (trace, tensors) in zip(self.steps, plain, traced, strict=True):
            candidates = [Compiled(graph)]
            try:
                fused = gpu.capture(step.transfers.around(fuse(trace.replay, tensors)))
                candidates.insert(0, Compiled(fused, otherwise=_UNFUSED))
            except Exception as error:  # the compiler raises all kinds
                self._say_once(f"Running {_UNFUSED}: {headline(error)}")
            step.accelerate(*candidates, say=self._say_once)
