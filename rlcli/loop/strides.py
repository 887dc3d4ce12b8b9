"""Experience that is recorded on the agent's device, and read on the host a stride at a time."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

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
from rlcli.envs.tensor_env import Tensors
from rlcli.envs.vector import NO_ROWS, Envs
from rlcli.loop.sources import EnvSource
from rlcli.loop.stop import diverged
from rlcli.placement import fill, on_host, where_rows
from rlcli.spaces import Arrays

if TYPE_CHECKING:
    from rlcli.algos import Agent

_MOST_BYTES_A_STRIDE = {"cpu": 1 << 18, "gpu": 1 << 28}  # of observations; a CPU's stay in cache

Record = dict[str, Tensors]  # what one step leaves, by group and name


class Played(NamedTuple):
    """One step of all envs, in tensors."""

    action: Tensor
    choice: Tensors
    state: Tensors  # the agent's, after it has acted
    finals: Tensors  # the frames that the step led to,
    firsts: Tensors  # and those after any reset
    outcome: Tensors  # "reward", "terminated" and "ended"; perhaps "skipped", "played", "info.KEY"


class StrideSource(EnvSource):
    """Takes all the steps before the next update, or as many as fit, as one transition."""

    envs: BatchedEnvs

    def _play(self, agent: "Agent", obs: Tensors, state: Tensors) -> Played:
        """Part of a step of the backend's, so it may not branch on any value."""
        raise NotImplementedError

    def _advance(self) -> None:
        self._unroll()

    def _bind(self, agent: "Agent", backend: Backend, most_steps_a_call: int) -> None:
        device, on_gpu = backend.device, gpu.is_gpu(backend.device)
        envs, history, period = self.envs, self.history, agent.Learner.steps_between_updates(agent)
        self._unrolled = unrolled = _divisor(period, most_steps_a_call)
        size = unrolled * sum(array.nbytes for array in history.obs.values())
        most_calls = _MOST_BYTES_A_STRIDE["gpu" if on_gpu else "cpu"] // size
        self._calls = _divisor(period // unrolled, most_calls)
        self._stride = self._calls * unrolled

        self._soundness = Soundness(envs.spaces).to(device)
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
        recorded = rows.pop("outcome")
        self._outcome_on_gpu = recorded if on_gpu else None
        self._outcome = outcome = on_host(recorded)
        self.transition = Transition(
            **rows,
            first=np.zeros(self._stride * envs.count, bool),
            reward=outcome["clipped" if self.settings.clip_reward else "reward"],
            terminated=outcome["terminated"],
            ended=outcome["ended"],
            next_obs=history.obs,
            next_state=history.state,
            skipped=outcome.get("skipped"),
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
        action, choice, carried, finals, firsts, outcome = self._play(agent, obs, state)
        reward, ended, never = outcome["reward"], outcome["ended"], outcome["ended"] & False
        finals, firsts = (
            {k: frames[k].reshape(len(x), 1, *x.shape[2:]).to(x.dtype) for k, x in obs.items()}
            for frames in (finals, firsts)
        )
        final_obs = {k: torch.cat([obs[k][:, 1:], finals[k]], 1) for k in obs}
        final_state = state | carried
        next_obs = {k: where_rows(ended, firsts[k], final_obs[k]) for k in obs}
        next_state = {k: where_rows(ended, x.new_zeros(()), x) for k, x in final_state.items()}

        sound = self._soundness(finals, ended, outcome["terminated"])
        sound = sound & self._soundness(firsts, never, never) & reward.isfinite()
        broken = ~action.isfinite().all().expand_as(ended)
        outcome = outcome | {"faulty": ~sound | broken, "diverged": broken}
        outcome |= {"clipped": reward.clamp(-1, 1)} if self.settings.clip_reward else {}
        record = {"obs": obs, "state": state, "choice": choice, "outcome": outcome}
        return record | {"final_obs": final_obs, "final_state": final_state}, next_obs, next_state

    def step(self, update: Callable[[], None] | None = None) -> None:
        """A run that comes from another device may be within a stride, and takes the rest of it."""
        if update:
            update()
        step, outcome, count = self.transition, self._outcome, self.envs.count
        if done := self.steps // count % self._stride:
            self._call.fill_(done // self._unrolled)
        for _ in range(done // self._unrolled, self._calls):
            self._advance()
        if self._outcome_on_gpu:
            fill(outcome, self._outcome_on_gpu)
        step.stale, stale_rows = done, done * count
        step.ended[:stale_rows], step.first[count:] = False, step.ended[:-count]
        step.first[stale_rows : stale_rows + count] = self._began == self.steps
        self.steps -= stale_rows
        if 1 in outcome["faulty"].tobytes():
            self._name_fault()
        step.any_ended = 1 in step.ended.tobytes()
        totals = self._returns + outcome["reward"].reshape(-1, count).cumsum(0, float)
        self._returns[:] = totals[-1]
        if step.any_ended:
            self._record_endings(totals)
        self.steps += self._stride * count

    def _record_endings(self, totals: np.ndarray) -> None:
        """`totals`, [time, envs], are sums of rewards that run on across these episodes' ends."""
        count, keys = self.envs.count, self.settings.info_keys
        rows = np.flatnonzero(self.transition.ended)
        times, envs = np.divmod(rows, count)
        sums, ends = totals.ravel()[rows], self.steps + (times + 1) * count
        # Ordered by env, each episode follows the one whose end it began at.
        order = envs.argsort(kind="stable")
        follows = envs[order][1:] == envs[order][:-1]
        later, earlier = order[1:][follows], order[:-1][follows]
        last = order[np.append(~follows, True)]
        returns, began = sums.copy(), self._began[envs]
        returns[later], began[later] = sums[later] - sums[earlier], ends[earlier]
        info = np.full((len(rows), len(keys)), np.nan)
        for column, key in zip(info.T, keys, strict=True):
            if f"info.{key}" in self._outcome:
                column[:] = self._outcome[f"info.{key}"][rows]
        whole: Any = slice(None)
        if self.transition.skipped is not None:
            whole = self._outcome["played"][rows]
            self.envs.explain_skips(self.transition.skipped, self._outcome["played"])
        self.episodes.add(returns[whole], (ends - began)[whole] // count, info[whole])
        self._returns[envs[last]] -= sums[last]
        self._began[envs[last]] = ends[last]

    def _name_fault(self) -> None:
        """Go through the stride as `EnvSource` would have, and raise for its first fault."""
        step, checker = self.transition, Envs(self.envs.spaces, self.envs.count)

        def by_time(arrays: Arrays) -> Arrays:
            return {
                k: x.reshape(-1, checker.count, *x.shape[1:]) for k, x in on_host(arrays).items()
            }

        finals, obs, now = by_time(step.final_obs), by_time(step.obs), by_time(step.next_obs)
        firsts = {name: np.concatenate([x[1:], now[name]]) for name, x in obs.items()}
        flags = by_time(self._outcome)
        for time in range(self._stride):
            if flags["diverged"][time].any():
                raise diverged(self.steps, "an action")
            self.steps += checker.count
            if not flags["faulty"][time].any():
                continue
            checker.reward[:] = flags["reward"][time]
            checker.terminated[:] = flags["terminated"][time]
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
