"""Experience from a `TensorEnv`: several steps of acting, stepping and resetting in one call."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rlcli.engine.backend import Backend
from rlcli.envs.batched_envs import BatchedEnvs
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.tensor_env import Tensors, where_rows
from rlcli.envs.vector import NO_ROWS, Envs, all_true
from rlcli.loop.sources import EnvSource
from rlcli.loop.stop import diverged
from rlcli.settings.schema import EnvSettings
from rlcli.spaces import MASK, Arrays, join

if TYPE_CHECKING:
    from rlcli.algos import Agent

# Each step in a call lengthens the build, and only small batches gain from sharing a call.
_MAX_STRIDE, _MAX_ROWS = 4, 2048


class TensorSource(EnvSource):
    """Works out `stride` steps at a time on the agent's device, and hands them over one by one."""

    envs: BatchedEnvs

    def __init__(
        self, agent: "Agent", open_envs: Callable[[], Envs], settings: EnvSettings, backend: Backend
    ) -> None:
        super().__init__(agent, open_envs, settings, backend)
        envs, step, history = self.envs, self.transition, self.history
        most = max(1, min(_MAX_STRIDE, _MAX_ROWS // envs.count))
        period = agent.Learner.steps_between_updates(agent)
        self.stride = max(n for n in range(1, most + 1) if period % n == 0)
        if period == 1:  # only `peek` would call it, at the end of a rollout
            backend.steps.remove(self._explore)
        backend.include(envs.env.to(backend.device))
        envs.env.reset()  # which allocates its state
        self._unroll = backend.step(partial(self._steps, agent), history.obs, history.state)
        outcome, choice, next_obs, next_state, final_obs, final_state = self._unroll.outputs
        self._outcome, self._next_obs, self._final_obs = outcome, next_obs, final_obs
        own = {"reward": envs.reward, "terminated": step.terminated, "ended": step.ended}
        own |= {"clipped": step.reward} if settings.clip_reward else {}
        always = (own, outcome), (step.choice, choice), (history.obs, next_obs)
        self._copies = self._by_time(*always, (history.state, next_state))
        self._finals = self._by_time((step.final_obs, final_obs), (step.final_state, final_state))
        self._checker = Envs(envs.spaces, self.stride * envs.count)
        self._time = 0

    def _by_time(self, *pairs: tuple[Arrays, Arrays]) -> list[list[tuple[np.ndarray, np.ndarray]]]:
        """For each step of a call: the transition's arrays, each with the values that it gets."""
        times = range(self.stride)
        return [[(own[k], values[k][t]) for own, values in pairs for k in own] for t in times]

    @torch.no_grad()
    def _steps(self, agent: "Agent", obs: Tensors, state: Tensors) -> tuple[Tensors, ...]:
        """What `EnvSource.step` and `History` do, with a leading axis of time on each result."""
        spaces, rows = self.envs.spaces, []
        for _ in range(self.stride):
            action, choice, carried = agent.explore(obs, state)
            actions = join(spaces.action, iter(agent.actions(action).values()))
            firsts, reward, terminated, truncated, info = self.envs.env.step(actions)
            ended, final_info = terminated | truncated, info["final_info"]
            frames = self._frames(info["final_obs"], final_info, obs)
            final_obs = {k: torch.cat([obs[k][:, 1:], frames[k]], 1) for k in obs}
            frames = self._frames(firsts, info, obs)
            obs = {k: where_rows(ended, frames[k], final_obs[k]) for k in obs}
            final_state = state | carried
            state = {k: where_rows(ended, x.new_zeros(()), x) for k, x in final_state.items()}
            outcome = {"reward": reward.float(), "terminated": terminated, "ended": ended}
            outcome |= {"clipped": reward.clamp(-1, 1)} if self.settings.clip_reward else {}
            outcome["sound"] = action.isfinite().all()
            for key in filter(final_info.__contains__, self.settings.info_keys):
                outcome[f"info.{key}"] = final_info[key].reshape(ended.shape).float()
            rows.append((outcome, choice, obs, state, final_obs, final_state))
        groups = zip(*rows, strict=True)
        return tuple({k: torch.stack([row[k] for row in own]) for k in own[0]} for own in groups)

    def _frames(self, obs: Any, info: Tensors, stacks: Tensors) -> Tensors:
        """The env's observation and mask, each like one frame of its stack."""
        parts = {part.name: part.pick(obs) for part in self.envs.spaces.observation_parts}
        parts |= {MASK: info[MASK]} if MASK in stacks else {}
        return {k: parts[k].reshape(len(x), 1, *x.shape[2:]).to(x.dtype) for k, x in stacks.items()}

    def step(self) -> None:
        step, time = self.transition, self._time
        if time == 0:
            self._unroll()
            self._check()
            self._any_ended = np.any(self._outcome["ended"], axis=1)
        self._time = (time + 1) % self.stride
        for now, after in self._carried:
            now[...] = after
        for array, values in self._copies[time]:
            array[...] = values
        self.steps += self.envs.count
        self._returns[...] = self._returns + self.envs.reward
        step.any_ended = bool(self._any_ended[time])
        if step.any_ended:
            (rows,) = step.ended.nonzero()
            info = np.full((len(rows), len(self.settings.info_keys)), np.nan)
            for column, key in enumerate(self.settings.info_keys):
                if f"info.{key}" in self._outcome:
                    info[:, column] = self._outcome[f"info.{key}"][time, rows]
            self._record_episodes(rows, info)
            self._returns[rows], self._began[rows] = 0, self.steps
            for array, values in self._finals[time]:
                array[...] = values

    def _check(self) -> None:
        """Check all steps at once, as if each were of other envs."""
        checker, outcome = self._checker, self._outcome
        if not all_true(outcome["sound"]):
            raise diverged(self.steps, "an action")
        checker.reward[:] = outcome["reward"].ravel()
        checker.terminated[:] = outcome["terminated"].ravel()
        (ended,) = outcome["ended"].ravel().nonzero()
        for obs, excused in (self._final_obs, ended), (self._next_obs, NO_ROWS):
            for name, array in checker.frames.items():
                array[:] = obs[name][:, :, -1].reshape(array.shape)
            try:
                checker.check(excused)
            except EnvFaultError as fault:
                time, fault.index = divmod(fault.index or 0, self.envs.count)
                self.steps += (time + 1) * self.envs.count
                raise self._blame(fault) from None
