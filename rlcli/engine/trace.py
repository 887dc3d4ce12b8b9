"""A trace: the ATen calls that a step makes.

It is both what gets compiled and, hashed, the key of the build. Tensors that the step finds
already in memory (weights, optimiser state, settings, buffers) are its inputs, so their values
are never baked in.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlcli.engine.nested import leaves, map_leaves

# Calls whose result steers Python or sets a shape: a trace would freeze one outcome.
_VALUE_DEPENDENT = ("aten._local_scalar_dense.", "aten.equal.", "aten.nonzero.")


class NotTraceableError(Exception):
    """The step does something that a trace cannot repeat."""


@dataclass(frozen=True)
class Value:
    """Refers to a tensor that a traced call returned."""

    call: int
    result: int


@dataclass(frozen=True)
class View:
    """Refers to a tensor that lies within one of the trace's inputs."""

    input: int
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...] | None  # None if contiguous

    def of(self, inputs: Sequence[Tensor]) -> Tensor:
        flat = inputs[self.input]
        if self.stride is not None:
            return flat.as_strided(self.shape, self.stride, self.offset)
        return flat[self.offset : self.offset + torch.Size(self.shape).numel()].view(self.shape)


class Call(NamedTuple):
    operator: str  # such as "aten.mm.default"
    args: Any
    kwargs: Any
    results: list[Value]


@dataclass
class Trace:
    inputs: list[tuple[int, torch.dtype]] = field(default_factory=list)  # flat: length and dtype
    calls: list[Call] = field(default_factory=list)

    def replay(self, inputs: Sequence[Tensor], swaps: Mapping[str, Any] = {}) -> None:
        """Make the calls again on `inputs`, with `swaps` replacing the operators that it names."""
        values: dict[Value, Tensor] = {}

        def fetch(reference: Value | View) -> Tensor:
            return reference.of(inputs) if isinstance(reference, View) else values[reference]

        for call in self._draws_first():
            args, kwargs = map_leaves(Value | View, fetch, (call.args, call.kwargs))
            function = swaps.get(call.operator) or attrgetter(call.operator)(torch.ops)
            values.update(zip(call.results, leaves(Tensor, function(*args, **kwargs)), strict=True))

    def _draws_first(self) -> list[Call]:
        """The calls, led by the random ones if none reads a tensor: torch 2.11 may reorder them."""

        def is_draw(call: Call) -> bool:
            return torch.Tag.nondeterministic_seeded in attrgetter(call.operator)(torch.ops).tags

        inputs = [(call.args, call.kwargs) for call in filter(is_draw, self.calls)]
        if leaves(Value | View, inputs):
            return self.calls
        return sorted(self.calls, key=lambda call: not is_draw(call))


class _Recorder:
    def __init__(self) -> None:
        self.trace = Trace()
        self.inputs: dict[torch.UntypedStorage, Tensor] = {}
        self._values: dict[tuple[Any, ...], Value] = {}

    def note(self, operator: str, args: Any, kwargs: Any, result: Any) -> None:
        if operator.startswith(_VALUE_DEPENDENT):
            raise NotTraceableError("it reads a tensor's value in Python")
        if operator in ("aten.detach.default", "aten.lift_fresh.default"):
            return  # same memory, same layout: the same tensor as far as the trace can tell
        args, kwargs = map_leaves(Tensor, self._reference, (args, kwargs))
        results = [Value(len(self.trace.calls), i) for i, _ in enumerate(leaves(Tensor, result))]
        self._values.update(zip(map(_identity, leaves(Tensor, result)), results, strict=True))
        self.trace.calls.append(Call(operator, args, kwargs, results))

    def _reference(self, tensor: Tensor) -> Value | View:
        if value := self._values.get(_identity(tensor)):
            return value
        if (storage := tensor.untyped_storage()) not in self.inputs:
            self.inputs[storage] = whole = tensor.detach().new_empty(0).set_(storage)
            self.trace.inputs.append((len(whole), whole.dtype))
        number = list(self.inputs).index(storage)
        stride = None if tensor.is_contiguous() else tensor.stride()
        return View(number, int(tensor.storage_offset()), tuple(tensor.shape), stride)


def _identity(x: Tensor) -> tuple[Any, ...]:
    return x.untyped_storage(), x.storage_offset(), x.shape, x.stride(), x.dtype


def record(step: Callable[[], object]) -> tuple[Trace, list[Tensor]]:
    """Run `step` once; return its trace and the live memory behind each of the trace's inputs."""
    from rlcli.engine.internals import Observer

    recorder = _Recorder()
    with Observer(recorder.note):
        step()
    return recorder.trace, list(recorder.inputs.values())


def record_twice(step: Callable[[], object]) -> tuple[Trace, list[Tensor]]:
    """`record`, for a step that may hide Python state which a trace would freeze."""
    (trace, inputs), (second_trace, second_inputs) = record(step), record(step)
    if repr(trace) != repr(second_trace) or not all(
        first.data_ptr() == second.data_ptr() or torch.equal(first, second)
        for first, second in zip(inputs, second_inputs, strict=True)
    ):
        raise NotTraceableError(
            "two traces of it differ, so it keeps state in Python (a counter, NumPy noise)"
        )
    return trace, inputs
