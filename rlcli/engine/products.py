"""Matrix products for compiled steps, each sent to whatever is fastest at its size."""

from collections.abc import Callable

import torch
from torch import Tensor

from rlcli.engine.internals import onednn_product

# oneDNN costs about 10 us a call, but runs twice as fast as MKL on AMD's AVX-512 cores.
_ONEDNN_MIN_MULTIPLIES = 1 << 21
_ONEDNN_MIN_SIDE = 16


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    rows, inner, columns = *left.shape[-2:], right.shape[-1]
    return (
        left.dtype == torch.float32
        and rows * inner * columns >= _ONEDNN_MIN_MULTIPLIES
        and min(rows, inner, columns) >= _ONEDNN_MIN_SIDE
        and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
    )


def _product(left: Tensor, right: Tensor) -> Tensor:
    if left.shape[-1] == 1:
        return left * right  # an outer product, which fuses with the loop that reads it
    if not _suits_onednn(left, right):
        return left @ right
    if left.dim() == 2:
        return onednn_product(left, right)
    return torch.stack([onednn_product(*pair) for pair in zip(left, right, strict=True)])


def _biased_product(
    bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1
) -> Tensor:
    # Added apart, the bias fuses with the activation that follows.
    return torch.add(bias if beta == 1 else beta * bias, _product(left, right), alpha=alpha)


SWAPS: dict[str, Callable[..., Tensor]] = {
    "aten.mm.default": _product,
    "aten.bmm.default": _product,
    "aten.addmm.default": _biased_product,
    "aten.baddbmm.default": _biased_product,
}
