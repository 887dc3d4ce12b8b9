"""Matrix products, each sent to whatever is fastest at its size.

| product | goes to | because |
|---|---|---|
| thin | plain arithmetic | it fuses with its neighbours |
| most | oneDNN's microkernel | torch's operators take longer to set up than to multiply |
| huge | oneDNN's operator | it blocks for the cache, and on AMD's cores runs twice as fast as MKL |
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from rlcli.engine.internals import onednn_linear

Product = Callable[[Tensor, Tensor], Tensor]

_THIN_MAX_SIDE = 4
_THIN_MAX_MULTIPLIES = 1 << 16
_MICROKERNEL_MAX_MULTIPLIES = 1 << 25
_ONEDNN_MIN_SIDE = 8

# To all but the compiler (see lowerings.py), this is `matmul`.
torch.library.define("rlcli::microkernel_product", "(Tensor left, Tensor right) -> Tensor")
torch.library.impl("rlcli::microkernel_product", "CompositeExplicitAutograd", torch.matmul)


def _sides(left: Tensor, right: Tensor) -> tuple[int, int, int]:
    return left.shape[-2], left.shape[-1], right.shape[-1]


def multiplies(left: Tensor, right: Tensor) -> int:
    """In the product of one pair of matrices."""
    return math.prod(_sides(left, right))


def _is_thin(left: Tensor, right: Tensor) -> bool:
    sides = rows, inner, columns = _sides(left, right)
    if inner == 1 or 0 in sides:
        return True
    if multiplies(left, right) > _THIN_MAX_MULTIPLIES:
        return False
    # A fused loop is quick only along the axis on which the weights lie side by side.
    if inner <= _THIN_MAX_SIDE:
        return right.stride(-1) == 1
    return min(rows, columns) <= (_THIN_MAX_SIDE if right.stride(-2) == 1 else 1)


def _has_onednn(left: Tensor, *instruction_sets: str) -> bool:
    return (
        left.dtype == torch.float32
        and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        and torch.backends.cpu.get_cpu_capability() in instruction_sets
    )


def suits_onednn(left: Tensor, right: Tensor) -> bool:
    return min(_sides(left, right)) >= _ONEDNN_MIN_SIDE and _has_onednn(left, "AVX512")


def onednn_product(left: Tensor, right: Tensor) -> Tensor:
    if left.dim() == 2:
        return onednn_linear(left, right.t())
    return torch.stack([onednn_product(*pair) for pair in zip(left, right, strict=True)])


def _microkernel_product(left: Tensor, right: Tensor) -> Tensor:
    """The microkernel reads rows, so take the product or its transpose, whichever copies less."""

    def copied(*operands: Tensor) -> int:
        return sum(x.numel() for x in operands if x.stride(-1) != 1 and x.shape[-1] > 1)

    multiply: Product = torch.ops.rlcli.microkernel_product
    result_size = math.prod(left.shape[:-1]) * right.shape[-1]
    if copied(right.mT, left.mT) + result_size < copied(left, right):
        return multiply(right.mT, left.mT).mT.contiguous()
    return multiply(left, right)


def _compiled_product(left: Tensor, right: Tensor) -> Tensor:
    if _is_thin(left, right):
        return (left[..., None] * right[..., None, :, :]).sum(-2)
    fits = multiplies(left, right) <= _MICROKERNEL_MAX_MULTIPLIES
    if fits and _has_onednn(left, "AVX2", "AVX512"):
        return _microkernel_product(left, right)
    return onednn_product(left, right) if suits_onednn(left, right) else left @ right


def swaps_to(product: Product) -> dict[str, Callable[..., Tensor]]:
    """What stands in for each of torch's operators, so that `product` does the multiplying."""

    def biased(
        bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1
    ) -> Tensor:
        # Added apart, the bias fuses with the activation that follows.
        return torch.add(bias if beta == 1 else beta * bias, product(left, right), alpha=alpha)

    return {
        "aten.mm.default": product,
        "aten.bmm.default": product,
        "aten.addmm.default": biased,
        "aten.baddbmm.default": biased,
    }


SWAPS = swaps_to(_compiled_product)
