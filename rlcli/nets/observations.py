"""From raw observations to network inputs, inside the graph, so that exports carry it along."""

import numpy as np
import torch
from gymnasium.spaces import Box, MultiBinary
from torch import Tensor, nn

from rlcli.nets.moments import Moments
from rlcli.nets.trunk import Inputs
from rlcli.spaces import MASK, Part, Spaces

Observations = dict[str, Tensor]  # by part name, each [batch, frame_stack, *shape]


def mask_of(obs: Observations) -> Tensor | None:
    return obs[MASK][:, -1] if MASK in obs else None


class ObservationCoder(nn.Module):
    def __init__(self, spaces: Spaces, normalize: bool) -> None:
        super().__init__()
        self.spaces = spaces
        self.names = [part.name for part in spaces.observation_parts]
        self.parts = nn.ModuleList(self._coder(p, normalize) for p in spaces.observation_parts)
        self.images = [i for i, part in enumerate(self.parts) if isinstance(part, _Image)]

    def _coder(self, part: Part, normalize: bool) -> nn.Module:
        if (layout := self.spaces.layout(part)) != "flat":
            return _Image(part, channels_last=layout == "channels_last")
        if isinstance(part.space, Box | MultiBinary):
            return _Numbers(part, normalize and isinstance(part.space, Box))
        return _OneHot(part)

    def forward(self, obs: Observations) -> Inputs:
        coded = {
            name.removeprefix("observation."): part(obs[name])
            for name, part in zip(self.names, self.parts, strict=True)
        }
        return coded["observation"] if self.names == ["observation"] else coded

    def shift_images(self, pixels: int) -> None:
        """In training mode, move each image at random by up to this many pixels each way."""
        for part in self.parts:
            if isinstance(part, _Image):
                part.shift = pixels

    def example(self) -> Inputs:
        frames = self.spaces.frames(2, self.spaces.frame_stack)
        return self.forward({name: torch.from_numpy(array) for name, array in frames.items()})

    def moments(self) -> dict[str, Moments]:
        """The statistics of each part that is normalised."""
        parts = zip(self.names, self.parts, strict=True)
        return {name: x.moments for name, x in parts if isinstance(x, _Numbers) and x.moments}


class _Numbers(nn.Module):
    """Gives [batch, *shape], with an axis of frames after the batch if they are stacked."""

    def __init__(self, part: Part, normalize: bool) -> None:
        super().__init__()
        self.moments = Moments(part.shape) if normalize else None
        self.is_scalar = not part.shape

    def forward(self, x: Tensor) -> Tensor:
        x = x.float() if self.is_scalar else x.squeeze(1).float()
        return x if self.moments is None else self.moments.standardize(x)


class _OneHot(nn.Module):
    """Gives [batch, options of all elements of all frames]."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        starts, counts = part.options
        values = [start + np.arange(count) for start, count in zip(starts, counts, strict=True)]
        elements = np.repeat(np.arange(part.size), counts)
        self.values = nn.Buffer(torch.from_numpy(np.concatenate(values)), persistent=False)
        self.elements = nn.Buffer(torch.from_numpy(elements), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        per_option = x.unsqueeze(-1).flatten(2).index_select(2, self.elements)
        return (per_option == self.values).flatten(1).float()


class _Image(nn.Module):
    """Gives [batch, channels of all frames, height, width], scaled to at most 1."""

    def __init__(self, part: Part, channels_last: bool) -> None:
        super().__init__()
        assert isinstance(part.space, Box)
        self.channels_last = channels_last and len(part.shape) > 2
        peak = float(np.abs(np.array([part.space.low, part.space.high], float)).max())
        self.scale = 1 / peak if 0 < peak <= 2**16 else 1.0
        self.shift = 0

    def forward(self, x: Tensor) -> Tensor:
        x = x.movedim(-1, -3) if self.channels_last else x
        x = x.flatten(1, -3).permute(0, 2, 3, 1)  # the order that convolutions prefer
        if self.shift and self.training:
            x = _shifted(x, self.shift)
        x = x.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        return x.mul_(self.scale).permute(0, 3, 1, 2)


def _shifted(images: Tensor, pixels: int) -> Tensor:
    """Random shifts of [batch, height, width, channels]; edges repeat (Kostrikov et al. 2021)."""
    (count, height, width, _), device = images.shape, images.device
    down, across = (torch.rand(2, count, 1, 1, device=device) * (2 * pixels + 1)).long() - pixels
    rows = (torch.arange(height, device=device)[:, None] + down).clamp(0, height - 1)
    columns = (torch.arange(width, device=device) + across).clamp(0, width - 1)
    return images[torch.arange(count, device=device)[:, None, None], rows, columns]
