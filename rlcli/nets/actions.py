"""Between an agent's actions and an env's.

An agent's action is one row: every continuous number, on a scale where finite bounds are -1 and
1, and then the index of every discrete choice. Acting, replay and targets all use that scale.
"""

from typing import cast

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlcli.errors import UsageError
from rlcli.spaces import Part, Spaces

_WIDEST_RANGE = 1e9  # bounds further apart than this stand for "none"
_EXACT_INTEGERS = 2.0**53


def bounded(space: Box) -> np.ndarray:
    """Which elements of `space` have bounds that can set a scale."""
    half_range = space.high.astype(float) / 2 - space.low.astype(float) / 2
    return np.asarray(half_range < _WIDEST_RANGE / 2)


class ActionCoder(nn.Module):
    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.names = [part.name for part in spaces.action_parts]
        self.parts = nn.ModuleList()
        continuous, discrete = 0, spaces.action_size
        for part in spaces.action_parts:
            if isinstance(part.space, Box):
                self.parts.append(_Scaled(part, part.space, continuous))
                continuous += part.size
            else:
                self.parts.append(_Indexed(part, discrete))
                discrete += part.size

    def forward(self, action: Tensor) -> dict[str, Tensor]:
        """The env's actions, by part name, each within its space."""
        return {name: part(action) for name, part in zip(self.names, self.parts, strict=True)}

    def encode(self, actions: dict[str, Tensor]) -> Tensor:
        """The inverse of `forward`."""
        coders = zip(self.names, cast(list[_Columns], self.parts), strict=True)
        in_order = sorted(coders, key=lambda pair: pair[1].columns.start)
        return torch.cat([part.encode(actions[name]).float() for name, part in in_order], -1)


class _Columns(nn.Module):
    def __init__(self, part: Part, start: int) -> None:
        super().__init__()
        self.shape, self.columns = part.shape, slice(start, start + part.size)
        is_double = part.space.dtype == np.float64
        self.dtype = torch.from_numpy(np.zeros(0, np.float64 if is_double else part.dtype)).dtype

    def rows(self, action: Tensor) -> Tensor:
        return action[:, self.columns].reshape(-1, *self.shape)

    def encode(self, value: Tensor) -> Tensor:
        raise NotImplementedError


class _Scaled(_Columns):
    def __init__(self, part: Part, space: Box, start: int) -> None:
        super().__init__(part, start)
        low, high, scaled = space.low.astype(float), space.high.astype(float), bounded(space)
        if not self.dtype.is_floating_point:
            low, high = np.maximum(low, -_EXACT_INTEGERS), np.minimum(high, _EXACT_INTEGERS)
            if (low > high).any():
                raise UsageError(f"{part.name} lies beyond 2**53, the limit for integer actions.")
        elif part.space.dtype == np.float16:  # where an unbounded action could overflow
            low, high = np.clip([low, high], np.finfo(np.float16).min, np.finfo(np.float16).max)
        origin = np.clip(0, low, high)  # without a scale, actions start out at the nearest to zero
        near, far = np.where(scaled, low, origin - 1), np.where(scaled, high, origin + 1)
        exact = torch.float32 if self.dtype == torch.float32 else torch.float64
        self.low, self.high, self.center, self.radius = (
            nn.Buffer(torch.tensor(values, dtype=exact), persistent=False)
            for values in (low, high, (near + far) / 2, (far - near) / 2)
        )

    def forward(self, action: Tensor) -> Tensor:
        rows = self.rows(action).to(self.center.dtype)  # a scalar's bounds would not promote it
        value = (self.center + self.radius * rows).clamp(self.low, self.high)
        return (value if self.dtype.is_floating_point else value.round()).to(self.dtype)

    def encode(self, value: Tensor) -> Tensor:
        scaled = (value.to(self.center) - self.center) / self.radius.clamp(min=1e-30)
        return scaled.reshape(len(value), -1)


class _Indexed(_Columns):
    def __init__(self, part: Part, start: int) -> None:
        super().__init__(part, start)
        self.first = nn.Buffer(torch.tensor(part.options[0]).view(part.shape), persistent=False)

    def forward(self, action: Tensor) -> Tensor:
        return (self.rows(action).long() + self.first).to(self.dtype)

    def encode(self, value: Tensor) -> Tensor:
        return (value.long() - self.first).reshape(len(value), -1)
