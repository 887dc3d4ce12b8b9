"""Where experience comes from. Updating sees only the `Transition` that a source fills."""

import copy
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
from torch import Tensor

from rlcli import seeding
from rlcli.buffers.transition import Transition
from rlcli.engine.backend import Backend
from rlcli.engine.cpu.overlap import Overlap
from rlcli.engine.rng import EnvGenerators
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.vector import NO_ROWS, Endings, Envs
from rlcli.errors import RunError
from rlcli.history import History
from rlcli.loop.episodes import Episodes
from rlcli.loop.stop import diverged
from rlcli.placement import fill
from rlcli.settings.schema import EnvSettings
from rlcli.spaces import Arrays

if TYPE_CHECKING:
    from rlcli.algos import Agent


class Source(Protocol):
    transition: Transition  # which `step` overwrites
    steps: int  # so far, over all envs
    episodes: Episodes  # finished since they were last taken

    def step(self, update: Callable[[], None] | None = None) -> None:
        """Take a stride: one step, or several among which no update falls due.

        `update` runs before any env moves. If it can, that is once the actions have been chosen.
        """

    def peek(self) -> Arrays:
        """What the agent would store of its next choice. No env moves."""

    def close(self) -> None: ...


class EnvSource(Source):
    """Steps envs with the agent's exploring policy."""

    def __init__(
        self,
        agent: "Agent",
        open_envs: Callable[[], Envs],
        settings: EnvSettings,
        backend: Backend,
        gpu: torch.device | None = None,
    ) -> None:
        """A subclass may keep the history and the actions on a `gpu`."""

        def explore(obs: dict[str, Tensor], state: dict[str, Tensor]) -> tuple[Any, ...]:
            with torch.no_grad():
                action, choice, state = agent.explore(obs, state)
                checks = {"finite": action.isfinite().all()} if action.is_floating_point() else {}
                return agent.actions(action), choice, state, checks

        self.settings, self.generators = settings, EnvGenerators(backend.device)
        count, spaces = settings.num_envs, agent.blueprint.spaces
        self.history = history = History(spaces, agent.state_sizes, count, gpu)
        self._explore = backend.step(explore, history.obs, history.state)
        self.steps, self.episodes, self._is_open = 0, Episodes(settings.info_keys), True
        self._returns, self._began = np.zeros(count), np.zeros(count, np.int64)
        with self.generators:
            self.envs = envs = open_envs()
        self.transition = step = Transition(
            obs=copy.deepcopy(history.obs),
            state=copy.deepcopy(history.state),
            first=np.zeros(count, bool),
            choice=self._explore.outputs[1],
            reward=np.zeros(count) if settings.clip_reward else envs.reward,
            terminated=np.zeros(count, bool) if settings.life_loss_ends else envs.terminated,
            ended=np.zeros(count, bool),
            final_obs=copy.deepcopy(history.obs),
            final_state=copy.deepcopy(history.state),
            next_obs=history.obs,
            next_state=history.state,
            skipped=envs.skipped,
        )
        # What one step ends with, the next begins with.
        now = *step.obs.values(), *step.state.values(), step.first
        after = *step.next_obs.values(), *step.next_state.values(), step.ended
        self._carried = list(zip(now, after, strict=True))
        self._overlap = Overlap(partial(_can_overlap, backend, self.generators))

    def reset(self, seed: int) -> None:
        """Start a fresh episode in every env."""
        seeded = range(1 if self.envs.is_batched else self.envs.count)
        first = self.steps and self.steps + self.envs.count  # a resumed run takes new seeds
        self.transition.ended[:] = self.transition.any_ended = True
        try:
            seeds = [seeding.derive(seed, "env", first + row) for row in seeded]
            self._reset(np.arange(self.envs.count), seeds)
        except EnvFaultError as fault:
            raise self._blame(fault) from None

    def peek(self) -> Arrays:
        return self._explore()[1]

    def step(self, update: Callable[[], None] | None = None) -> None:
        envs, history, step = self.envs, self.history, self.transition
        actions, _, state, checks = self._explore()
        if checks and not checks["finite"]:
            raise diverged(self.steps, "an action")
        for now, after in self._carried:
            now[...] = after
        if step.any_ended:
            step.ended.fill(False)
        lives = envs.lives.copy() if self.settings.life_loss_ends else None
        self.steps += envs.count
        try:
            if update:
                endings = self._overlap.run(update, partial(self._step_envs, actions))
            else:
                endings = self._step_envs(actions)
            envs.check(endings.rows if endings else NO_ROWS)
            history.push(envs.frames)
            if state:
                history.carry(state)
            self._returns[...] = self._returns + envs.reward  # faster than += on one element
            if self.settings.clip_reward:
                envs.reward.clip(-1, 1, out=step.reward)
            if lives is not None:
                step.terminated[:] = envs.terminated | (envs.lives < lives)
            step.any_ended = bool(endings)
            if endings:
                self._end_episodes(endings)
        except EnvFaultError as fault:
            raise self._blame(fault) from None

    def _step_envs(self, actions: Arrays) -> Endings | None:
        with self.generators:
            return self.envs.step(actions)

    def _end_episodes(self, endings: Endings) -> None:
        step, (rows, info, played) = self.transition, endings
        step.ended[rows] = True
        whole, info = (rows, info) if played is None else (rows[played], info[played])
        lengths = (self.steps - self._began[whole]) // self.envs.count
        self.episodes.add(self._returns[whole], lengths, info)
        fill(step.final_obs, self.history.obs)
        fill(step.final_state, self.history.state)
        self._reset(rows)

    def _reset(self, rows: np.ndarray, seeds: list[int] | None = None) -> None:
        with self.generators:
            self.envs.reset(rows, seeds)
        self.envs.check()
        self.history.restart(rows, self.envs.frames)
        self._returns[rows], self._began[rows] = 0, self.steps

    def _blame(self, fault: EnvFaultError) -> RunError:
        which = "" if fault.index is None else f" (env {fault.index})"
        return RunError(f"{self.settings.id}{which} at step {self.steps}: {fault.problem}.")

    def _arrays(self) -> dict[str, Arrays]:
        now = self.envs.arrays | {"returns": self._returns, "began": self._began}
        return {"obs": self.history.obs, "state": self.history.state, "now": now}

    def state_dict(self) -> dict[str, Any]:
        """All but the envs' own state."""
        state = {"steps": self.steps, "episodes": self.episodes.named(), "arrays": self._arrays()}
        return state | {"generators": self.generators.states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.generators.states = state["steps"], state["generators"]
        self.episodes.load(state["episodes"])
        for group, arrays in self._arrays().items():
            fill(arrays, state["arrays"][group])
        self.transition.ended[-self.envs.count :] = self._began == self.steps

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._overlap.close()
            self.envs.close()


def _can_overlap(backend: Backend, generators: EnvGenerators) -> bool:
    """Proving a step sets the global generators, and so does an env that has its own."""
    is_native = backend.device.type == "cpu" and all(step.is_proven for step in backend.steps)
    return is_native and not generators.states
