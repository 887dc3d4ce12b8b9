"""Learning from rollouts: fill one, make passes over it in minibatches, drop it."""

import math
from typing import Any

import numpy as np
import torch

from rlcli.algos import ActorCritic
from rlcli.algos.agent import Tensors
from rlcli.buffers.rollout import Rollout
from rlcli.engine.backend import Backend
from rlcli.engine.cuda import gpu
from rlcli.envs.vector import Endings
from rlcli.loop.collector import Collector, fill
from rlcli.loop.learner import Learner, UpdateStep, require_batch_memory
from rlcli.loop.stop import StopRequest
from rlcli.spaces import Arrays
from rlcli.store.checkpoint import Checkpoint

_DIAGNOSTIC_ROWS = 32


class OnPolicyLearner(Learner):
    def __init__(
        self, agent: ActorCritic, collector: Collector, backend: Backend, steps: int, seed: int
    ) -> None:
        settings, history, envs = agent.settings, collector.history, collector.envs.count
        self.agent, self._per_rollout = agent, settings.rollout_steps * envs
        batch_size = min(agent.batch_size or self._per_rollout, self._per_rollout)
        length = (
            min(settings.sequence_length, settings.rollout_steps, batch_size)
            if agent.is_recurrent
            else 1
        )
        require_batch_memory(
            agent, batch_size, "algo.batch_size" if agent.batch_size else "algo.rollout_steps"
        )
        example = collector.explore.outputs[1]
        self.rollout = rollout = Rollout(
            history.obs, history.state, example, settings.rollout_steps, length
        )
        rollout.columns.mirror_on(backend.device)
        super().__init__(collector, seed, scale_period=settings.rollout_steps)

        sequences = len(rollout.sequence_starts)
        per_batch = sequences if batch_size == self._per_rollout else batch_size // length
        self._batches_per_epoch = math.ceil(sequences / per_batch)
        self._starts = np.zeros(per_batch, np.int64)
        self._due = np.zeros((0, per_batch), np.int64)  # the minibatches still to learn from
        self._update = UpdateStep(
            collector, backend, lambda starts: agent.update(rollout.minibatch(starts)), self._starts
        )
        self.update_steps = [self._update]
        self._first = np.ones(envs, bool)

        rollouts = math.ceil(steps / self._per_rollout)
        self.budget = rollouts * self._per_rollout
        self.planned_updates = rollouts * agent.epochs * self._batches_per_epoch

    def on_begin(self) -> None:
        if self.rollout.filled:  # the episodes under way end here, as if at a time limit
            by_time, time = self.rollout.by_time, self.rollout.filled - 1
            cut = ~by_time["ended"][time]
            by_time["final_value"][time, cut] = self._value()[cut]
            by_time["ended"][time] = True
        self._first[:] = True

    def on_choice(self, choice: Arrays) -> None:
        self.scales.note_frames()
        self.rollout.depart(self.history.obs, self.history.state, self._first, choice)
        self._first.fill(False)

    def on_outcome(self, reward: np.ndarray, terminated: np.ndarray, endings: Endings) -> None:
        self.scales.note_outcome(reward, endings)
        if timed_out := [index for index in endings if not terminated[index]]:
            ended, final_value = terminated.copy(), np.zeros(len(reward))
            ended[timed_out], final_value[timed_out] = True, self._value(timed_out)
            self.rollout.arrive(reward, ended, final_value)
        else:
            self.rollout.arrive(reward, terminated, 0.0)

    def on_restart(self, indices: list[int]) -> None:
        for index in indices:
            self._first[index] = True

    def _value(self, rows: list[int] | slice = slice(None)) -> np.ndarray:
        with torch.no_grad(), self.agent.inferring():
            return self.agent.value(*self.collector.inputs(rows)).numpy(force=True)

    def learn(self, stop: StopRequest) -> None:
        if self.rollout.filled == self.rollout.steps:
            self._plan()
        while len(self._due) and not stop.signum:
            self._starts[:], self._due = self._due[0], self._due[1:]
            self.updates += 1
            self._update()
            if self.agent.has_gone_far_enough(self._update.latest()):
                self._due = self._due[:0]

    def _plan(self) -> None:
        agent, rollout = self.agent, self.rollout
        reward = rollout.by_time["reward"]
        if agent.return_moments is not None:
            reward = agent.scale_reward(gpu.send(reward, self.collector.device)).numpy(force=True)
        # The exploring step is the quickest way to the last values; its actions go unused.
        last_value = self.collector.explore()[1]["value"]
        rollout.finish(reward, last_value, agent.settings.gamma, agent.settings.gae_lambda)
        agent.advance(self.collector.steps - self._per_rollout, self.budget)

        starts = rollout.sequence_starts
        epochs = np.full((agent.epochs, self._batches_per_epoch * len(self._starts)), -1)
        for epoch in epochs:
            epoch[: len(starts)] = (
                self.rng.permutation(starts) if self._batches_per_epoch > 1 else starts
            )
        self._due = epochs.reshape(-1, len(self._starts))

    def recent_inputs(self) -> tuple[Tensors, Tensors]:
        if self.agent.is_recurrent or not self.updates:
            return super().recent_inputs()
        return self.rollout.first_inputs(_DIAGNOSTIC_ROWS)

    def take_metrics(self) -> dict[str, float]:
        has_learned, metrics = self._update.count > 0, super().take_metrics()
        if has_learned:
            metrics["train/explained_variance"] = self.rollout.explained_variance()
        return metrics

    def state_dict(self, with_replay: bool) -> dict[str, Any]:
        return super().state_dict(with_replay) | {
            "rollout": self.rollout.columns.arrays,
            "filled": self.rollout.filled,
            "first": self._first,
            "due": self._due,
        }

    def load(self, state: dict[str, Any], checkpoint: Checkpoint, with_replay: bool) -> None:
        super().load(state, checkpoint, with_replay)
        fill(self.rollout.columns.arrays, state["rollout"])
        self.rollout.columns.upload()
        self.rollout.filled, self._first[:] = state["filled"], state["first"]
        if state["due"].shape[1] == len(self._starts):  # or else the batch size has been changed
            self._due = state["due"]
        rollouts = max(0, self.collector.steps // self._per_rollout - 1)
        self.agent.advance(rollouts * self._per_rollout, self.budget)
