"""Checks that a compiled step does what the eager one does, and leaves the run as it found it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from rlcli.engine.cuda.gpu import Job
from rlcli.engine.knob import Knob
from rlcli.engine.optimizer import Optimizer
from rlcli.engine.rng import fork_rng

_TOLERANCE = 1e-3  # as a fraction of what the step does to a tensor
_ROUNDING = 1e-6  # relative, a few units in the last place of a float32
_ACTING_TRIALS = 24  # an argmax reveals little in each, and a tie can fail one
_UPDATE_TRIALS = 3  # of which one must agree: rounding at a ReLU's kink can fail the others


class Comparison:
    """Runs both steps from the same state and noise, and compares each tensor by itself."""

    def __init__(
        self,
        eager: Job,
        module: nn.Module,
        device: torch.device,
        inputs: list[Tensor],
        outputs: list[Tensor],
    ) -> None:
        self._eager, self._module, self._device = eager, module, device
        self._inputs, self._outputs = inputs, outputs
        self._weights = {k: p.detach() for k, p in module.named_parameters() if p.requires_grad}
        tensors = [x.detach() for x in (*module.parameters(), *module.buffers())]
        optimizers = [m for m in module.modules() if isinstance(m, Optimizer)]
        self._tensors = [*tensors, *(x for o in optimizers for x in o.state_slices()), *outputs]

    def accepts(self, compiled: Job) -> bool:
        with _restoring([*self._inputs, *self._tensors]), fork_rng(self._device):
            weights = [x.clone() for x in self._weights.values()]
            self._eager()
            if all(map(torch.equal, weights, self._weights.values())):
                return sum(not self._agrees(compiled) for _ in self._acting_states()) <= 1
            # Updates are compared from the second on, since Adam's first is only a sign.
            for _ in range(_UPDATE_TRIALS):
                if self._agrees(compiled):
                    return True
                self._eager()
            return False

    def _acting_states(self) -> Iterator[None]:
        """Set up one state for each trial, so that no part of the network goes unused in all."""
        saved = self._module.state_dict(keep_vars=True).values()
        for x in [*self._inputs, *saved]:  # recurrent states and running means start at zero
            if type(x) is Tensor and x.is_floating_point():
                x += torch.rand(())
        originals = {name: x.clone() for name, x in self._weights.items()}
        for trial in range(_ACTING_TRIALS):
            for name, x in self._weights.items():
                signs = torch.randn(x.shape[-1:], device=x.device).sign()
                unused = trial % 2 and name.endswith("bias")  # or it alone may settle an argmax
                x.copy_(originals[name] * (0 if unused else signs))
            if trial == _ACTING_TRIALS // 3:  # the rest have no warm-up, epsilon or other noise
                for knob in self._module.modules():
                    if isinstance(knob, Knob):
                        knob.value.zero_()
            yield

    def _agrees(self, compiled: Job) -> bool:
        for x in self._outputs:
            x.zero_()
        expected, found = self._effects(self._eager), self._effects(compiled)
        excess = {
            i: _distance(x, y) - _TOLERANCE * _distance(x, before) - _ROUNDING * _distance(x, 0 * x)
            for i, (before, x, y) in enumerate(zip(self._tensors, expected, found, strict=True))
            if not torch.equal(x, y)
        }
        if max(excess.values(), default=0) <= 0:
            return True
        # Some tensors are mostly rounding error, as is the gradient of a bias that a norm cancels.
        # The eager step shows which, by how far they move when the weights are rounded otherwise.
        nudged = self._effects(self._nudged_eager)
        return all(gap <= 10 * _distance(expected[i], nudged[i]) for i, gap in excess.items())

    def _nudged_eager(self) -> None:
        with fork_rng(self._device):
            for x in self._weights.values():
                x *= 1 + _ROUNDING * torch.randn_like(x)
        self._eager()

    def _effects(self, run: Job) -> list[Tensor]:
        with _restoring(self._tensors), fork_rng(self._device):
            run()
            return [x.clone() for x in self._tensors]


@contextmanager
def _restoring(tensors: list[Tensor]) -> Iterator[None]:
    saved = [x.clone() for x in tensors]
    try:
        yield
    finally:
        for x, value in zip(tensors, saved, strict=True):
            x.copy_(value)


def _distance(first: Tensor, second: Tensor) -> float:
    """The Euclidean distance, in which NaN and infinity are far from all but themselves."""
    first, second = (x.double().nan_to_num(1e40, 1e41, -1e41) for x in (first, second))
    return float(torch.dist(first, second))
