"""Steps the envs with the agent's exploring policy, and hands what happens to a learner."""

from typing import Any, Protocol

import numpy as np
import torch

from rlcli import seeding
from rlcli.algos.agent import Agent, Tensors
from rlcli.engine.backend import Backend
from rlcli.engine.cuda import gpu
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.vector import Endings, Envs
from rlcli.errors import RunError
from rlcli.history import History
from rlcli.loop.episodes import Episode
from rlcli.settings.schema import EnvSettings
from rlcli.spaces import Arrays


class Listener(Protocol):
    def on_begin(self) -> None:
        """Every env is about to start afresh, whatever it was doing."""

    def on_choice(self, choice: Arrays) -> None:
        """The agent chose, from what the history holds."""

    def on_outcome(self, reward: np.ndarray, terminated: np.ndarray, endings: Endings) -> None:
        """The envs answered. The history holds what followed, last observations included."""

    def on_restart(self, indices: list[int]) -> None:
        """These envs began new episodes."""


class Collector:
    def __init__(self, agent: Agent, envs: Envs, settings: EnvSettings, backend: Backend) -> None:
        self.agent, self.envs, self.settings, self.device = agent, envs, settings, backend.device
        self.history = History(envs.spaces, agent.state_sizes, envs.count)
        self.explore = backend.step(self._explore, self.history.obs, self.history.state)
        self.steps = 0
        self.episodes: list[Episode] = []  # finished since they were last taken
        self._returns = np.zeros(envs.count)
        self._began = np.zeros(envs.count, np.int64)
        self._continuous = [a for a in self.explore.outputs[0].values() if a.dtype.kind == "f"]

    def _explore(self, obs: Tensors, state: Tensors) -> tuple[Tensors, ...]:
        with torch.no_grad():
            action, choice, state = self.agent.explore(obs, state)
            return self.agent.actions(action), choice, state

    def inputs(self, rows: list[int] | slice = slice(None)) -> tuple[Tensors, Tensors]:
        """The history of some envs as tensors, for calling the agent outside a step."""
        obs, state = (
            {name: gpu.send(array[rows], self.device) for name, array in arrays.items()}
            for arrays in (self.history.obs, self.history.state)
        )
        return obs, state

    def begin(self, seed: int) -> None:
        """Start a fresh episode in every env."""
        indices = list(range(self.envs.count))
        first = self.steps and self.steps + self.envs.count  # a resumed run takes new seeds
        try:
            self._restart(indices, [seeding.derive(seed, "env", first + i) for i in indices])
        except EnvFaultError as fault:
            raise self._blame(fault) from None

    def step(self, listener: Listener) -> None:
        envs = self.envs
        actions, choice, state = self.explore()
        for array in self._continuous:
            if np.count_nonzero(np.isfinite(array)) < array.size:
                raise diverged(self.steps, "an action")
        listener.on_choice(choice)
        lives = envs.lives.copy() if self.settings.life_loss_ends else None
        self.steps += envs.count
        try:
            endings = envs.step(actions)
            envs.check(endings)
            self.history.push(envs.frames)
            self.history.carry(state)
            self._returns += envs.reward
            listener.on_outcome(
                envs.reward.clip(-1, 1) if self.settings.clip_reward else envs.reward,
                envs.terminated if lives is None else envs.terminated | (envs.lives < lives),
                endings,
            )
            if endings:
                self._finish(endings)
                listener.on_restart(list(endings))
        except EnvFaultError as fault:
            raise self._blame(fault) from None

    def _finish(self, endings: Endings) -> None:
        for index, info in endings.items():
            length = (self.steps - int(self._began[index])) // self.envs.count
            self.episodes.append(Episode(float(self._returns[index]), length, info))
        self._restart(list(endings))

    def _restart(self, indices: list[int], seeds: list[int] | None = None) -> None:
        self.envs.reset(indices, seeds)
        self.envs.check()
        self.history.restart(indices, self.envs.frames)
        for index in indices:
            self._returns[index], self._began[index] = 0, self.steps

    def _blame(self, fault: EnvFaultError) -> RunError:
        return RunError(
            f"{self.settings.id} (env {fault.index}) at step {self.steps}: {fault.problem}."
        )

    def _arrays(self) -> dict[str, Arrays]:
        progress = {"returns": self._returns, "began": self._began}
        return {
            "obs": self.history.obs,
            "state": self.history.state,
            "now": self.envs.arrays | progress,
        }

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "episodes": self.episodes, "arrays": self._arrays()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.episodes = (
            state["steps"],
            [Episode(*fields) for fields in state["episodes"]],
        )
        for group, arrays in self._arrays().items():
            fill(arrays, state["arrays"][group])


def fill(arrays: Arrays, values: Arrays) -> None:
    """Load `values` in place, since steps are bound to `arrays`."""
    for name, array in arrays.items():
        array[...] = values[name]


def diverged(step: int, what: str) -> RunError:
    return RunError(
        f"Training diverged at step {step}: {what} is not finite. "
        "Try a lower algo.lr, algo.max_grad_norm, or env.normalize_obs and env.normalize_reward."
    )
