"""Exploration noise that is held over time, so that it can carry an agent somewhere new."""

import torch
from torch import Tensor

from rlcli.nets.trunk import State

HELD = "held_noise"  # the state's key: how many steps the noise has lasted, then the noise


def held(fresh: Tensor, state: State, limit: int) -> tuple[Tensor, State]:
    """The last step's noise, or else `fresh`.

    A draw lasts k steps or more with probability 1 / (2k - 1), up to `limit`. That is close to the
    Zeta(2) law of Dabney et al. (2021): most draws last one step, but every time scale gets some.
    """
    if limit == 1:
        return fresh, state
    age, last = state[HELD][:, :1], state[HELD][:, 1:]  # the age is 0 as an episode begins
    keep = (torch.rand_like(age) * (age + 0.5) < age - 0.5) & (age < limit)
    noise = torch.where(keep, last, fresh)
    return noise, state | {HELD: torch.cat([age * keep + 1, noise], 1)}
