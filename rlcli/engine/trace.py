"""A step written down as the ATen calls that it makes.

The tape is both what gets compiled and, hashed, the key of the build. Tensors that the step
finds already in memory (weights, optimiser state, settings, buffers) are its inputs, so their
values are never baked in.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlcli.engine.internals import Observer, operator_named, storage_id, tree_leaves, tree_map_only

# Calls whose result steers Python or sets a shape: a tape would freeze one outcome.
_VALUE_DEPENDENT = ("aten._local_scalar_dense.", "aten.equal.", "aten.nonzero.")


class NotTraceableError(Exception):
    """The step does something that a tape cannot repeat."""


@dataclass(frozen=True)
class Value:
    """Stands for a tensor on the tape."""

    number: int


@dataclass(frozen=True)
class Window:
    """Stands for a tensor that lies within one of the tape's inputs."""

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
    operator: str
    args: Any
    kwargs: Any
    results: list[Value | None]


@dataclass
class Tape:
    inputs: list[tuple[int, torch.dtype]] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)

    def play(self, inputs: Sequence[Tensor], swaps: Mapping[str, Callable[..., Any]] = {}) -> None:
        """Make the calls again on `inputs`, with `swaps` standing in for the operators it names."""
        values: dict[Value | None, Tensor] = {}

        def fetch(reference: Value | Window) -> Tensor:
            return reference.of(inputs) if isinstance(reference, Window) else values[reference]

        for call in self.calls:
            args, kwargs = tree_map_only((Value, Window), fetch, (call.args, call.kwargs))
            function = swaps.get(call.operator) or operator_named(call.operator)
            values.update(zip(call.results, tree_leaves(function(*args, **kwargs)), strict=True))


class _Recorder:
    def __init__(self) -> None:
        self.tape = Tape()
        self.inputs: list[Tensor] = []
        self._input_numbers: dict[int, int] = {}
        self._values: dict[tuple[Any, ...], Value] = {}
        self._kept: list[Tensor] = []  # kept alive so that no storage id is used twice

    def note(self, operator: str, args: Any, kwargs: Any, result: Any) -> None:
        if operator.startswith(_VALUE_DEPENDENT):
            raise NotTraceableError("it reads a tensor's value in Python")
        if operator in ("aten.detach.default", "aten.lift_fresh.default"):
            return  # same memory, same layout: the same tensor as far as the tape can tell
        args, kwargs = tree_map_only(Tensor, self._reference, (args, kwargs))
        results = [
            self._new(leaf) if isinstance(leaf, Tensor) else None for leaf in tree_leaves(result)
        ]
        self.tape.calls.append(Call(operator, args, kwargs, results))

    def _new(self, tensor: Tensor) -> Value:
        self._values[_identity(tensor)] = value = Value(len(self._kept))
        self._kept.append(tensor)
        return value

    def _reference(self, tensor: Tensor) -> Value | Window:
        if value := self._values.get(_identity(tensor)):
            return value
        number = self._input_numbers.setdefault(storage_id(tensor), len(self.inputs))
        if number == len(self.inputs):
            whole = tensor.detach().new_empty(0).set_(tensor.untyped_storage())
            self.inputs.append(whole)
            self.tape.inputs.append((len(whole), whole.dtype))
        stride = None if tensor.is_contiguous() else tensor.stride()
        return Window(number, int(tensor.storage_offset()), tuple(tensor.shape), stride)


def _identity(tensor: Tensor) -> tuple[Any, ...]:
    return storage_id(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def record(step: Callable[[], object]) -> tuple[Tape, list[Tensor]]:
    """Run `step` once; return its tape and the live memory behind each of the tape's inputs."""
    recorder = _Recorder()
    with Observer(recorder.note):
        step()
    return recorder.tape, recorder.inputs


def record_twice(step: Callable[[], object]) -> tuple[Tape, list[Tensor]]:
    """`record`, for a step that may hide Python state which a tape would freeze."""
    (tape, inputs), (second_tape, second_inputs) = record(step), record(step)
    if repr(tape) != repr(second_tape) or not all(
        first.data_ptr() == second.data_ptr() or torch.equal(first, second)
        for first, second in zip(inputs, second_inputs, strict=True)
    ):
        raise NotTraceableError(
            "two traces of it differ, so it keeps state in Python (a counter, NumPy noise)"
        )
    return tape, inputs
