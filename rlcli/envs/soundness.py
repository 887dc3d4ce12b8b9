"""Whether frames that are tensors would pass `Envs.check`, found without reading them."""

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlcli.spaces import MASK, Spaces


class Soundness(nn.Module):
    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        discrete = [part for part in spaces.observation_parts if not isinstance(part.space, Box)]
        self.discrete, self.choices = [part.name for part in discrete], spaces.choices
        self.starts, self.counts = (
            nn.Buffer(torch.tensor([x for p in discrete for x in p.options[i]]), persistent=False)
            for i in (0, 1)
        )

    def forward(self, frames: dict[str, Tensor], ended: Tensor, terminated: Tensor) -> Tensor:
        """One flag for all rows."""
        rows = {name: x.reshape(len(x), -1) for name, x in frames.items()}
        flags = [x.isfinite().all(1) | terminated for x in rows.values() if x.is_floating_point()]
        if self.discrete:
            offsets = torch.cat([rows[name].long() for name in self.discrete], 1) - self.starts
            flags.append(((offsets >= 0) & (offsets < self.counts)).all(1) | ended)
        if MASK in rows:
            flags += [own.any(1) | ended for own in torch.split(rows[MASK], self.choices, 1)]
        return torch.stack(flags).all() if flags else ended.new_ones(())
