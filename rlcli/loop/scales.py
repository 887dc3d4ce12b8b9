"""Keeps an agent's observation and reward normalisers up to date, a batch of steps at a time."""

import numpy as np

from rlcli.algos.agent import Agent
from rlcli.engine.cuda import gpu
from rlcli.envs.vector import Endings, Envs
from rlcli.spaces import Arrays

_RETURN = "return"


class Scales:
    def __init__(self, agent: Agent, envs: Envs, period: int) -> None:
        self._frames, self._gamma, self._period = envs.frames, agent.settings.gamma, period
        self._moments = agent.observe.moments()
        # Rewards are scaled by the spread of the discounted return (Engstrom et al. 2020).
        self._return = np.zeros(envs.count)
        if agent.return_moments is not None:
            self._moments[_RETURN] = agent.return_moments
        sources = self._frames | {_RETURN: self._return}
        self._pending = {
            k: np.zeros((period, *v.shape), v.dtype)
            for k, v in sources.items()
            if k in self._moments
        }
        self._observed = [name for name in self._moments if name != _RETURN]
        self._filled = np.zeros((), np.int64)

    def note_frames(self) -> None:
        """Call before each step: the frames that count are those that the agent acts on."""
        for name in self._observed:
            self._pending[name][int(self._filled)] = self._frames[name]

    def note_outcome(self, reward: np.ndarray, endings: Endings) -> None:
        if not self._moments:
            return
        self._return *= self._gamma
        self._return += reward
        row = int(self._filled)
        if _RETURN in self._pending:
            self._pending[_RETURN][row] = self._return
        for index in endings:
            self._return[index] = 0
        self._filled[()] = (row + 1) % self._period
        if row + 1 == self._period:
            for name, moments in self._moments.items():
                moments.update(gpu.send(self._pending[name], moments.mean.device).flatten(0, 1))

    @property
    def arrays(self) -> Arrays:
        return self._pending | {"running": self._return, "filled": self._filled}
