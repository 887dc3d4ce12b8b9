"""Sends each matmul of a compiled step to whatever is fastest at its size.

| matmul | goes to | because |
|---|---|---|
| thin | plain arithmetic | it fuses with its neighbours |
| most | oneDNN's microkernel | torch's operators take longer to set up than to multiply |
| huge | oneDNN's operator | it blocks for the cache, and on AMD's cores runs twice as fast as MKL |
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_THIN_MAX_SIDE = 4
_THIN_MAX_FLOPS = 1 << 17
_MICROKERNEL_MAX_FLOPS = 1 << 26
_ONEDNN_MIN_SIDE = 8


def _operator(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> Any:
    """An operator that is `function` to all but Inductor, which finds it in lowerings.py."""
    torch.library.define(f"rlcli::{name}", "(Tensor left, Tensor right) -> Tensor")
    torch.library.impl(f"rlcli::{name}", "CompositeExplicitAutograd", function)
    return getattr(torch.ops.rlcli, name)


microkernel = _operator("microkernel", torch.matmul)
onednn_linear = _operator("onednn_linear", torch.nn.functional.linear)


def _is_thin(right: Tensor, rows: int, inner: int, columns: int) -> bool:
    if inner == 1 or 0 in (rows, inner, columns):
        return True
    if 2 * rows * inner * columns > _THIN_MAX_FLOPS:
        return False
    # A fused loop is quick only along the axis on which the weights are contiguous.
    if inner <= _THIN_MAX_SIDE:
        return right.stride(-1) == 1
    return min(rows, columns) <= (_THIN_MAX_SIDE if right.stride(-2) == 1 else 1)


def _onednn_matmul(left: Tensor, right: Tensor) -> Any:
    if left.dim() == 2:
        return onednn_linear(left, right.t())
    return torch.stack([_onednn_matmul(*pair) for pair in zip(left, right, strict=True)])


def _microkernel_matmul(left: Tensor, right: Tensor) -> Any:
    """Compute the result or its transpose, whichever copies less: the microkernel reads rows."""

    def copied(*operands: Tensor) -> int:
        return sum(x.numel() for x in operands if x.stride(-1) != 1 and x.shape[-1] > 1)

    result_size = math.prod(left.shape[:-1]) * right.shape[-1]
    if copied(right.mT, left.mT) + result_size < copied(left, right):
        return microkernel(right.mT, left.mT).mT.contiguous()
    return microkernel(left, right)


def _matmul(left: Tensor, right: Tensor) -> Any:
    sides = *left.shape[-2:], right.shape[-1]
    if _is_thin(right, *sides):
        return (left[..., None] * right[..., None, :, :]).sum(-2)
    if left.dtype == torch.float32 and torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        instructions = torch.backends.cpu.get_cpu_capability()
        if 2 * math.prod(sides) <= _MICROKERNEL_MAX_FLOPS and instructions in ("AVX2", "AVX512"):
            return _microkernel_matmul(left, right)
        if min(sides) >= _ONEDNN_MIN_SIDE and instructions == "AVX512":
            return _onednn_matmul(left, right)
    return left @ right


def _addmm(bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    # Added separately, the bias fuses with the activation that follows.
    return torch.add(bias if beta == 1 else beta * bias, _matmul(left, right), alpha=alpha)


SWAPS = {
    "aten.mm.default": _matmul,
    "aten.bmm.default": _matmul,
    "aten.addmm.default": _addmm,
    "aten.baddbmm.default": _addmm,
}
