"""Quicker CPU kernels for the large tensors of eager steps.

Torch hands these operators to MKL, which runs them at a half to a fifth of the speed that AMD's
cores allow. Compiled steps avoid it by themselves.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from rlcli.engine.cpu.matmul import multiplies, onednn_product, suits_onednn, swaps_to
from rlcli.engine.internals import overriding

# Below these, the extra calls cost more than they save. oneDNN shares smaller products among
# threads than MKL does.
_MIN_ELEMENTS = 1 << 13
_MIN_MULTIPLIES = 1 << 21
_MIN_MULTIPLIES_THREADED = 3 << 18


def _is_large_product(*operands: Tensor) -> bool:
    left, right = operands[-2:]
    least = _MIN_MULTIPLIES_THREADED if torch.get_num_threads() > 1 else _MIN_MULTIPLIES
    return (
        multiplies(left, right) >= least
        and suits_onednn(left, right)
        and 0 not in right.stride()
        and right.dtype == left.dtype
    )


def _is_large(x: Tensor) -> bool:
    return x.numel() >= _MIN_ELEMENTS and x.dtype == torch.float32


_KERNELS: dict[str, tuple[Callable[..., bool], Callable[..., Any]]] = {
    **{name: (_is_large_product, swap) for name, swap in swaps_to(onednn_product).items()},
    "aten.tanh.default": (_is_large, lambda x: (x * 2).sigmoid_().mul_(2).sub_(1)),
    "aten.sqrt_.default": (_is_large, lambda x: x.rsqrt_().reciprocal_()),
}


def quicker_kernels() -> AbstractContextManager[None]:
    """Within the block, every call of these operators costs a microsecond or two more."""
    return overriding(_KERNELS)
