"""Reads the replay buffer's slots as tensors, and follows the links between them."""

import torch
from torch import Tensor

from rlcli.buffers.replay import OPEN, Replay

Tensors = dict[str, Tensor]


class Reader:
    def __init__(self, replay: Replay, columns: Tensors) -> None:
        """`columns` are those of `replay`, wherever they are, or an excerpt of them."""
        self._replay, self._columns, self._capacity = replay, columns, len(columns["status"])

    def read(self, name: str, slots: Tensor) -> Tensor:
        return self._columns[name].index_select(0, slots)

    def ahead(self, slots: Tensor) -> Tensor:
        """The slots one step on; an episode's last one stays."""
        distance = torch.where(self.read("status", slots) != OPEN, self.read("ahead", slots), 0)
        return (slots + distance) % self._capacity

    def onward(self, slots: Tensor, steps: int) -> list[Tensor]:
        """`slots`, those 1 after, ..., and those `steps` after."""
        path = [slots]
        for _ in range(steps):
            path.append(self.ahead(path[-1]))
        return path

    def before(self, slots: Tensor, steps: int) -> list[Tensor]:
        """The slots `steps` before, ..., and 1 before; an episode's first one repeats."""
        path = [slots]
        for _ in range(steps):
            path.insert(0, (path[0] - self.read("behind", path[0])) % self._capacity)
        return path[:-1]

    def observe(self, slots: Tensor) -> Tensors:
        stack = self._replay.frame_stack
        if stack > 1:
            slots = torch.stack([*self.before(slots, stack - 1), slots], 1).flatten()
        names = self._replay.frame_names
        return {name: torch.unflatten(self.read(name, slots), 0, (-1, stack)) for name in names}
