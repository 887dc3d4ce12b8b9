"""Makes a run's steps, and swaps in compiled functions or CUDA graphs where that is safe."""

from typing import Any

import torch
from torch import Tensor, nn

from rlcli.console import say
from rlcli.engine import internals
from rlcli.engine.cpu import compiler
from rlcli.engine.cuda import gpu
from rlcli.engine.optimizer import TorchRule
from rlcli.engine.step import StandIn, Step, StepFunction, rehearsal
from rlcli.engine.trace import NotTraceableError, Tape, record, record_twice

_UPDATES_WORTH_A_BUILD = 200  # which later runs reuse
_ACTS_WORTH_AN_UPDATE = 8  # in the time that they waste when run eagerly
_UNFUSED = "without fused kernels"


def foreign_classes(module: nn.Module) -> list[str]:
    """The classes within `module` that neither rlcli nor torch.nn defines."""
    classes = {type(part) for part in module.modules()}
    return sorted(
        c.__name__ for c in classes if not c.__module__.startswith(("rlcli.", "torch.nn."))
    )


def choose_compile(
    wanted: bool | str, module: nn.Module, device: torch.device, updates: int, acts: int
) -> bool:
    """Settle the `compile` setting. The cache has no say, so a seed means the same cold or warm."""
    if wanted is False:
        return False
    obstacle = None
    if any(isinstance(part, TorchRule) for part in module.modules()):
        obstacle = "this optimiser, or one of its options, cannot be compiled"
    elif not gpu.is_gpu(device) and compiler.find_compiler() is None:
        obstacle = "no C++ compiler was found (install g++, or set CXX)"
    elif wanted is True:
        return True
    elif foreign := foreign_classes(module):
        obstacle = f"{', '.join(foreign)} may keep state in Python; if not, pass compile=true"
    elif updates + acts / _ACTS_WORTH_AN_UPDATE <= _UPDATES_WORTH_A_BUILD:
        obstacle = f"{updates:,} updates would not repay a build; compile=true builds anyway"
    if obstacle:
        say(f"Running eagerly: {obstacle}.")
    return obstacle is None


class Backend:
    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self.module, self.device = module, device
        self.steps: list[Step] = []

    @property
    def name(self) -> str:
        if not all(step.accelerated for step in self.steps):
            return "eager"
        return "cuda-graph" if gpu.is_gpu(self.device) else "compiled"

    def step(self, function: StepFunction, *inputs: Any) -> Step:
        self.steps.append(Step(function, inputs, self.module, self.device))
        return self.steps[-1]

    def accelerate(self) -> None:
        """Compile or capture every step made so far. If that fails, they stay eager."""
        try:
            with rehearsal(self.module, self.device):
                if gpu.is_gpu(self.device):
                    self._capture()
                else:
                    self._compile()
        except NotTraceableError as reason:
            culprit = ", ".join(foreign_classes(self.module)) or "the step"
            say(f"Running eagerly: {culprit} cannot be compiled, because {reason}.")
        except (compiler.BuildError, OSError) as reason:
            say(f"Running eagerly: {reason}")

    def _record(self) -> list[tuple[Tape, list[Tensor]]]:
        trace = record_twice if foreign_classes(self.module) else record
        return [trace(step.compute) for step in self.steps]

    def _compile(self) -> None:
        tapes, inputs = zip(*self._record(), strict=True)
        entries = compiler.build_missing(tapes, torch.get_num_threads())
        for step, entry, tensors in zip(self.steps, entries, inputs, strict=True):
            step.accelerate(StandIn(compiler.load(entry, tensors), discard=entry.discard))

    def _capture(self) -> None:
        """Each step gets a graph of fused kernels, and one of the eager kernels to fall back on."""
        recordings = self._record()  # first, since a graph freezes Python state as a tape does
        try:
            plain = [gpu.capture(step.transfers.around(step.compute)) for step in self.steps]
        except RuntimeError as error:
            raise compiler.BuildError(f"capturing a CUDA graph failed: {_gist(error)}") from error
        say("Fusing the training step's kernels.")
        for step, graph, (tape, tensors) in zip(self.steps, plain, recordings, strict=True):
            try:
                kernels = internals.fuse(tape.play, tensors)
                fused = gpu.capture(step.transfers.around(kernels))
            except Exception as error:  # the compiler raises all kinds
                say(f"Running {_UNFUSED}: {_gist(error)}")
                step.accelerate(StandIn(graph))
            else:
                step.accelerate(StandIn(fused, otherwise=_UNFUSED), StandIn(graph))


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
