"""Experience from a `TensorEnv`: acting, stepping, resetting and storing, several steps a call."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from rlcli.buffers.transition import Transition
from rlcli.engine.backend import Backend
from rlcli.engine.cuda import gpu
from rlcli.engine.nested import leaves, map_leaves
from rlcli.engine.step import dry_run
from rlcli.envs.batched_envs import BatchedEnvs
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.soundness import Soundness
from rlcli.envs.tensor_env import Tensors, where_rows
from rlcli.envs.vector import NO_ROWS, Envs, all_true
from rlcli.loop.sources import EnvSource
from rlcli.loop.stop import diverged
from rlcli.placement import fill, on_host
from rlcli.settings.schema import EnvSettings
from rlcli.spaces import MASK, Arrays, join

if TYPE_CHECKING:
    from rlcli.algos import Agent

# Each step in a call lengthens the build, and only small batches gain from sharing a call.
_MOST_STEPS_A_CALL, _MOST_ROWS_A_CALL = 4, 2048
_MOST_BYTES_A_STRIDE = {"cpu": 1 << 18, "gpu": 1 << 28}  # of observations; a CPU's stay in cache

Record = dict[str, Tensors]  # what one step leaves, by group and name


class TensorSource(EnvSource):
    """Takes a `stride` of steps on the agent's device, and hands them over as one transition."""

    envs: BatchedEnvs

    def __init__(
        self,
        agent: "Agent",
        open_envs: Callable[[], Envs],
        settings: EnvSettings,
        backend: Backend,
        shares_gpu: bool = False,
    ) -> None:
        device, on_gpu = backend.device, gpu.is_gpu(backend.device)
        super().__init__(agent, open_envs, settings, backend, on_gpu)  # the env goes where it is
        envs, history, period = self.envs, self.history, agent.Learner.steps_between_updates(agent)
        unrolled = _divisor(period, min(_MOST_STEPS_A_CALL, _MOST_ROWS_A_CALL // envs.count))
        size = unrolled * sum(array.nbytes for array in history.obs.values())
        most_calls = _MOST_BYTES_A_STRIDE["gpu" if on_gpu else "cpu"] // size
        self._calls = _divisor(period // unrolled, most_calls)
        self._stride = self._calls * unrolled
        if period == 1:  # only `peek` would call it, at the end of a rollout
            backend.steps.remove(self._explore)

        self._soundness = Soundness(envs.spaces).to(device)
        backend.include(envs.env.to(device))
        envs.env.reset()  # which allocates its state
        self._obs, self._state = self._explore.inputs
        with dry_run(backend.module, device):
            example = self._step(agent, self._obs, self._state)[0]
        shape = self._calls, unrolled
        self._record = map_leaves(Tensor, lambda x: x.new_zeros(*shape, *x.shape), example)
        self._call = torch.zeros(1, dtype=torch.int64, device=device)
        backend.include(_holding(self._obs, self._state, self._record, self._call))
        self._unroll = backend.step(partial(self._steps, agent, unrolled))

        rows = map_leaves(Tensor, lambda x: x.flatten(0, 2), self._record)
        rows = rows if on_gpu else map_leaves(Tensor, Tensor.numpy, rows)
        self._outcome_on_device = rows.pop("outcome")
        self._outcome = outcome = on_host(self._outcome_on_device)
        self.transition = Transition(
            **rows,
            first=np.zeros(self._stride * envs.count, bool),
            reward=outcome["clipped" if settings.clip_reward else "reward"],
            terminated=outcome["terminated"],
            ended=outcome["ended"],
            next_obs=history.obs,
            next_state=history.state,
        )

    def _steps(self, agent: "Agent", count: int) -> tuple[()]:
        obs, state, records = self._obs, self._state, []
        for _ in range(count):
            record, obs, state = self._step(agent, obs, state)
            records.append(leaves(Tensor, record))
        for kept, *values in zip(leaves(Tensor, self._record), *records, strict=True):
            kept.index_put_((self._call,), torch.stack(values)[None])
        for kept, values in (self._obs, obs), (self._state, state):
            for name, tensor in kept.items():
                tensor.copy_(values[name])
        self._call.copy_((self._call + 1) % self._calls)
        return ()

    @torch.no_grad()
    def _step(
        self, agent: "Agent", obs: Tensors, state: Tensors
    ) -> tuple[Record, Tensors, Tensors]:
        """What `EnvSource.step` and `History` do, with no branch on any value."""
        action, choice, carried = agent.explore(obs, state)
        actions = join(self.envs.spaces.action, iter(agent.actions(action).values()))
        firsts, reward, terminated, truncated, info = self.envs.env.step(actions)
        ended, final_info, never = terminated | truncated, info["final_info"], terminated & False
        finals, firsts = self._frames(info["final_obs"], final_info), self._frames(firsts, info)
        final_obs = {k: torch.cat([obs[k][:, 1:], finals[k]], 1) for k in obs}
        final_state = state | carried
        next_obs = {k: where_rows(ended, firsts[k], final_obs[k]) for k in obs}
        next_state = {k: where_rows(ended, x.new_zeros(()), x) for k, x in final_state.items()}

        sound = self._soundness(finals, ended, terminated) & self._soundness(firsts, never, never)
        outcome = {"reward": reward.float(), "terminated": terminated, "ended": ended}
        outcome |= {"clipped": reward.clamp(-1, 1)} if self.settings.clip_reward else {}
        outcome["sound"] = sound & reward.isfinite()
        outcome["finite_action"] = action.isfinite().all().view(1)
        for key in filter(final_info.__contains__, self.settings.info_keys):
            outcome[f"info.{key}"] = final_info[key].reshape(ended.shape).float()
        record = {"obs": obs, "state": state, "choice": choice, "outcome": outcome}
        return record | {"final_obs": final_obs, "final_state": final_state}, next_obs, next_state

    def _frames(self, obs: Any, info: Tensors) -> Tensors:
        """The env's observation and mask, each like one frame of its stack."""
        parts = {part.name: part.pick(obs) for part in self.envs.spaces.observation_parts}
        parts |= {MASK: info[MASK]} if MASK in self._obs else {}
        stacks = self._obs.items()
        return {k: parts[k].reshape(len(x), 1, *x.shape[2:]).to(x.dtype) for k, x in stacks}

    def step(self) -> None:
        step, outcome, count = self.transition, self._outcome, self.envs.count
        for _ in range(self._calls):
            self._unroll()
        if self._is_placed:
            fill(outcome, self._outcome_on_device)
        if not (all_true(outcome["sound"]) and all_true(outcome["finite_action"])):
            self._name_fault()
        step.first[:count], step.first[count:] = self._began == self.steps, step.ended[:-count]
        step.any_ended = 1 in step.ended.tobytes()
        totals = self._returns + outcome["reward"].reshape(-1, count).cumsum(0, float)
        self._returns[:] = totals[-1]
        if step.any_ended:
            self._record_endings(totals)
        self.steps += self._stride * count

    def _record_endings(self, totals: np.ndarray) -> None:
        """`totals`, [time, envs], are sums of rewards that run on across these episodes' ends."""
        count, keys, (rows,) = (
            self.envs.count,
            self.settings.info_keys,
            self.transition.ended.nonzero(),
        )
        times, envs = np.divmod(rows, count)
        sums, ends = totals.ravel()[rows], self.steps + (times + 1) * count
        # Ordered by env, each episode follows the one whose end it began at.
        order = envs.argsort(kind="stable")
        follows = envs[order][1:] == envs[order][:-1]
        later, earlier, last = (
            order[1:][follows],
            order[:-1][follows],
            order[np.append(~follows, True)],
        )
        returns, began = sums.copy(), self._began[envs]
        returns[later], began[later] = sums[later] - sums[earlier], ends[earlier]
        info = np.full((len(rows), len(keys)), np.nan)
        for column, key in zip(info.T, keys, strict=True):
            if f"info.{key}" in self._outcome:
                column[:] = self._outcome[f"info.{key}"][rows]
        self.episodes.add(returns, (ends - began) // count, info)
        self._returns[envs[last]] -= sums[last]
        self._began[envs[last]] = ends[last]

    def _name_fault(self) -> None:
        """Go through the stride as `EnvSource` would have, and raise for its first fault."""
        step, outcome, checker = (
            self.transition,
            self._outcome,
            Envs(self.envs.spaces, self.envs.count),
        )

        def by_time(arrays: Arrays) -> Arrays:
            return {
                k: x.reshape(-1, checker.count, *x.shape[1:]) for k, x in on_host(arrays).items()
            }

        finals, obs, now = by_time(step.final_obs), by_time(step.obs), by_time(step.next_obs)
        firsts = {name: np.concatenate([x[1:], now[name]]) for name, x in obs.items()}
        flags = by_time({name: outcome[name] for name in ("reward", "terminated", "ended")})
        for time in range(self._stride):
            if not outcome["finite_action"][time]:
                raise diverged(self.steps, "an action")
            self.steps += checker.count
            checker.reward[:], checker.terminated[:] = (
                flags["reward"][time],
                flags["terminated"][time],
            )
            for frames, excused in (
                (finals, np.flatnonzero(flags["ended"][time])),
                (firsts, NO_ROWS),
            ):
                fill(checker.frames, {name: x[time, :, -1] for name, x in frames.items()})
                try:
                    checker.check(excused)
                except EnvFaultError as fault:
                    raise self._blame(fault) from None


def _divisor(number: int, most: int) -> int:
    """The largest one of `number` up to `most`, and at least 1."""
    return max(n for n in range(1, max(1, min(most, number)) + 1) if number % n == 0)


def _holding(*tensors: Any) -> nn.Module:
    """A module with these as its buffers, so that dry runs and comparisons restore them."""
    module = nn.Module()
    for number, tensor in enumerate(leaves(Tensor, tensors)):
        module.register_buffer(f"tensor_{number}", tensor)
    return module
