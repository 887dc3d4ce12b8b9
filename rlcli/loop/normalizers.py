"""Keeps an agent's observation and reward normalisers up to date, a batch of steps at a time."""

from typing import TYPE_CHECKING

import numpy as np

from rlcli.buffers.demonstrations import Demonstrations
from rlcli.buffers.replay import OPEN
from rlcli.buffers.transition import Transition
from rlcli.engine.cuda import gpu
from rlcli.placement import is_placed, placed
from rlcli.spaces import Arrays

if TYPE_CHECKING:
    from rlcli.algos import Agent

_RETURN = "return"
_CHUNK_BYTES = 1 << 26


def fit_to_demonstrations(agent: "Agent", demos: Demonstrations) -> None:
    """Count their steps as if the agent had taken them."""
    from scipy.signal import lfilter

    arrays, device = demos.arrays, agent.device
    for name, moments in agent.observe.moments().items():
        for start in range(0, demos.written, rows := demos.rows_in(_CHUNK_BYTES)):
            moments.update(gpu.send(arrays[name][: demos.written][start : start + rows], device))
    if agent.return_moments is not None:
        (lasts,) = np.nonzero(arrays["status"][: demos.written] == OPEN)
        episodes = np.split(arrays["reward"], lasts + 1)[:-1]
        returns = [lfilter([1], [1, -agent.settings.gamma], each[:-1]) for each in episodes]
        agent.return_moments.update(gpu.send(np.concatenate(returns), device))


class Normalizers:
    def __init__(self, agent: "Agent", step: Transition, period: int) -> None:
        """`step` is the transition that the source overwrites; `period` counts its steps."""
        self._step, self._gamma, self._period = step, np.array(agent.settings.gamma), period
        self._moments, envs = agent.observe.moments(), step.num_envs
        self._stride, stacks = len(step.reward) // envs, [step.obs[k] for k in self._moments]
        self._frames = {
            name: stack.reshape(-1, envs, *stack.shape[1:])[:, :, -1]
            for name, stack in zip(self._moments, stacks, strict=True)
        }
        parts = [
            part for part in agent.blueprint.spaces.observation_parts if part.name in self._frames
        ]
        pending = {part.name: np.zeros((period, envs, *part.shape), part.dtype) for part in parts}
        self._pending = placed(pending, agent.device if any(map(is_placed, stacks)) else None)
        # Rewards are scaled by the standard deviation of the return (Engstrom et al. 2020).
        self._return, self._outcomes = np.zeros(envs), []
        if agent.return_moments is not None:
            self._moments[_RETURN] = agent.return_moments
            self._pending[_RETURN] = np.zeros((period, envs))
            by_time = step.reward.reshape(-1, envs), step.ended.reshape(-1, envs)
            self._outcomes = list(zip(*by_time, strict=True))
        self._filled = np.zeros((), np.int64)

    def add(self) -> None:
        if not self._moments:
            return
        start, stale = int(self._filled), self._step.stale
        stop = start - stale + self._stride
        for name, frames in self._frames.items():
            self._pending[name][start:stop] = frames[stale:]
        for row, (reward, ended) in enumerate(self._outcomes[stale:], start):
            # Not `*=` and `+=`, which take twice as long on one element.
            self._pending[_RETURN][row] = self._return[...] = self._return * self._gamma + reward
            if self._step.any_ended:
                self._return[ended] = 0
        self._filled[()] = stop % self._period
        if stop == self._period:
            for name, moments in self._moments.items():
                moments.update(gpu.send(self._pending[name], moments.mean.device).flatten(0, 1))

    @property
    def arrays(self) -> Arrays:
        return self._pending | {"running": self._return, "filled": self._filled}
