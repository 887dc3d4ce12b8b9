"""Arrays that stay on the GPU which a simulator shares with the networks.

Observations, actions, rewards and flags are then tensors, wherever the loop otherwise has
NumPy arrays. The two are indexed alike, and these functions cover the rest.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from rlcli.spaces import Arrays, as_array

if TYPE_CHECKING:
    import torch


def is_placed(array: Any) -> bool:
    """Whether `array` is another library's than NumPy's."""
    return not isinstance(array, np.ndarray) and hasattr(array, "__dlpack__")


def placed(arrays: Arrays, device: "torch.device | None") -> Arrays:
    """`arrays` as tensors on `device`, or as they are if there is none."""
    return {k: as_tensor(v).to(device) for k, v in arrays.items()} if device else arrays


def on_host(arrays: Arrays) -> Arrays:
    return {name: as_array(array) for name, array in arrays.items()}


def as_tensor(array: Any) -> Any:
    import torch
    from torch.utils.dlpack import from_dlpack

    if isinstance(array, torch.Tensor):
        return array.detach()
    return from_dlpack(array) if is_placed(array) else torch.tensor(array)


def put(target: Any, rows: Any, values: Any) -> None:
    """`target[rows] = values`, wherever each of them is."""
    target[rows] = as_tensor(values).to(target) if is_placed(target) else as_array(values)


def where_rows(
    rows: "torch.Tensor", chosen: "torch.Tensor", others: "torch.Tensor"
) -> "torch.Tensor":
    """`torch.where`, with one flag for each row."""
    return chosen.where(rows.view(-1, *[1] * (others.dim() - 1)), others)


def put_rows(target: Any, rows: Any, batch: Any) -> None:
    """`target[rows] = batch[rows]`, with no need to read `rows` if that is a tensor of flags."""
    if is_placed(rows):
        target.copy_(where_rows(rows, as_tensor(batch).to(target), target))
    else:
        put(target, rows, batch[rows])


def fill(arrays: Arrays, values: Arrays) -> None:
    """Copy `values` in place, since steps are bound to `arrays`."""
    for name, array in arrays.items():
        put(array, ..., values[name])
