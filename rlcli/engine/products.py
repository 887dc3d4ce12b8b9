"""Matrix products, each sent to whatever is fastest at its size."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from rlcli.engine.internals import onednn_product

# oneDNN costs about 10 us a call, but runs twice as fast as MKL on AMD's AVX-512 cores, and it
# shares smaller products among threads.
_ONEDNN_MIN_MULTIPLIES = 1 << 21
_ONEDNN_MIN_MULTIPLIES_THREADED = 3 << 18
_ONEDNN_MIN_SIDE = 8
# A network's first and last layers are thin. As plain arithmetic, they fuse with their neighbours.
_THIN_MAX_MULTIPLIES = 1 << 16
_THIN_MAX_SIDE = 4


def _sides(left: Tensor, right: Tensor) -> tuple[int, int, int]:
    return left.shape[-2], left.shape[-1], right.shape[-1]


def _is_thin(left: Tensor, right: Tensor) -> bool:
    sides = _, inner, _ = _sides(left, right)
    if 1 < inner <= _THIN_MAX_SIDE and right.stride(-1) != 1:
        return False  # the fused loop would gather its weights one by one
    return inner == 1 or (min(sides) <= _THIN_MAX_SIDE and math.prod(sides) <= _THIN_MAX_MULTIPLIES)


def suits_onednn(left: Tensor, right: Tensor) -> bool:
    sides, threaded = _sides(left, right), torch.get_num_threads() > 1
    least = _ONEDNN_MIN_MULTIPLIES_THREADED if threaded else _ONEDNN_MIN_MULTIPLIES
    return (
        left.dtype == torch.float32
        and math.prod(sides) >= least
        and min(sides) >= _ONEDNN_MIN_SIDE
        and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
    )


def _product(left: Tensor, right: Tensor) -> Tensor:
    if _is_thin(left, right):
        return (left[..., None] * right[..., None, :, :]).sum(-2)
    if not suits_onednn(left, right):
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
