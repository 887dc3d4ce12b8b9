"""Learning from rollouts: fill one, make passes over it in minibatches, drop it."""

import math
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from msgspec import Meta

from rlcli.algos.agent import Agent, AgentSettings, Tensors
from rlcli.buffers.rollout import Rollout
from rlcli.engine.backend import Backend
from rlcli.engine.cuda import gpu
from rlcli.loop.imitation import Imitation
from rlcli.loop.learner import Learner
from rlcli.loop.normalizers import Normalizers
from rlcli.loop.sources import Source
from rlcli.loop.stop import StopRequest
from rlcli.nets.recurrent import RECURRENT
from rlcli.placement import fill
from rlcli.settings import Count, Fixed, Fraction
from rlcli.spaces import Arrays

_DIAGNOSTIC_ROWS = 32


class OnPolicySettings(AgentSettings):
    rollout_steps: Fixed[Count]
    gae_lambda: Fraction
    sequence_length: Annotated[Fixed[int], Meta(ge=1, le=256), RECURRENT]


class RolloutLearner(Learner):
    agent: "OnPolicy"
    peeks = True

    def __init__(
        self,
        agent: "OnPolicy",
        source: Source,
        backend: Backend,
        steps: int,
        seed: int,
        imitation: Imitation | None = None,
    ) -> None:
        super().__init__(agent, source, backend, steps, seed, imitation)
        batch_size, length = agent.batch_shape(self.num_envs)
        rollout_steps = agent.settings.rollout_steps
        self.rollout = Rollout(source.transition, rollout_steps, length, backend.device)
        self.normalizers = Normalizers(agent, source.transition, rollout_steps)

        self._per_rollout = rollout_steps * self.num_envs
        sequences = len(self.rollout.sequence_starts)
        per_batch = sequences if batch_size == self._per_rollout else batch_size // length
        self._batches_per_epoch = math.ceil(sequences / per_batch)
        self._starts = np.zeros(per_batch, np.int64)
        self._due = np.zeros((0, per_batch), np.int64)  # the minibatches still to learn from
        self.bind_updates(self.rollout.minibatch, self._starts)

        rollouts = math.ceil(steps / self._per_rollout)
        self.budget = rollouts * self._per_rollout
        self.planned_updates = rollouts * agent.epochs * self._batches_per_epoch

    @staticmethod
    def steps_between_updates(agent: "OnPolicy") -> int:
        return agent.settings.rollout_steps

    def add(self) -> None:
        step = self.source.transition
        self.rollout.add(step)
        if step.any_ended:
            self._bootstrap(step.ended & ~step.terminated, step.final_obs, step.final_state)
        self.normalizers.add()  # last, so that those values are in the units of the rollout's

    def interrupt(self) -> None:
        if self.rollout.filled:
            step, ended = self.source.transition, self.rollout.by_time["ended"]
            self._bootstrap(~ended[self.rollout.filled - 1], step.next_obs, step.next_state)

    def _bootstrap(self, truncated: np.ndarray, obs: Arrays, state: Arrays) -> None:
        """End the `truncated` episodes at the last step, with the value of what followed it."""
        if np.count_nonzero(truncated):
            inputs = self.tensors(obs, truncated), self.tensors(state, truncated)
            with torch.no_grad(), self.agent.inferring():
                self.rollout.truncate(truncated, self.agent.value(*inputs).numpy(force=True))

    def learn(self, stop: StopRequest) -> None:
        if self.rollout.filled == self.rollout.steps:
            self._finish_rollout()
        while len(self._due) and not stop.signum:
            self._starts[:], self._due = self._due[0], self._due[1:]
            if any(self.agent.should_stop_early(step.latest()) for step in self.update()):
                self._due = self._due[:0]

    def _finish_rollout(self) -> None:
        """Compute the advantages, and shuffle the rollout into each epoch's minibatches."""
        agent, rollout = self.agent, self.rollout
        reward = rollout.by_time["reward"]
        if agent.return_moments is not None:
            reward = agent.scale_reward(gpu.send(reward, self.backend.device)).numpy(force=True)
        last_value = self.source.peek()["value"]
        rollout.finish(reward, last_value, agent.settings.gamma, agent.settings.gae_lambda)
        self.advance(self.source.steps - self._per_rollout)

        starts = rollout.usable_starts()
        epochs = np.full((agent.epochs, self._batches_per_epoch * len(self._starts)), -1)
        epochs[:, : len(starts)] = starts
        if self._batches_per_epoch > 1:
            for epoch in epochs:
                self.rng.shuffle(epoch[: len(starts)])
        batches = epochs.reshape(-1, len(self._starts))
        self._due = batches[(batches >= 0).any(1)]

    def recent_inputs(self) -> tuple[Tensors, Tensors]:
        if self.agent.is_recurrent or not self.updates:
            return super().recent_inputs()
        starts = self.rollout.sequence_starts[:_DIAGNOSTIC_ROWS]
        batch = self.rollout.minibatch(gpu.send(starts, self.backend.device))
        return batch.obs, batch.state

    def take_metrics(self) -> dict[str, float]:
        if metrics := super().take_metrics():
            metrics["train/explained_variance"] = self.rollout.explained_variance()
        return metrics

    def state_dict(self) -> dict[str, Any]:
        rollout = {"rollout": self.rollout.columns.arrays, "filled": self.rollout.filled}
        return super().state_dict() | rollout | {"due": self._due}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        fill(self.rollout.columns.arrays, state["rollout"])
        self.rollout.columns.upload()
        self.rollout.filled = state["filled"]
        if state["due"].shape[1] == len(self._starts):  # or else the batch size has been changed
            self._due = state["due"]
        self.advance(max(0, self.source.steps // self._per_rollout - 1) * self._per_rollout)


class OnPolicy(Agent):
    """`explore` stores a "raw_action" and the state's "value", and `update` gets a `Minibatch`."""

    Settings: ClassVar[type[AgentSettings]] = OnPolicySettings
    settings: OnPolicySettings
    Learner = RolloutLearner

    # How a rollout is served: by default whole, and once.
    epochs = 1
    batch_size: int | None = None

    def should_stop_early(self, metrics: dict[str, float]) -> bool:
        """Whether to skip the rest of this rollout's updates."""
        return False

    def batch_shape(self, num_envs: int) -> tuple[int, int]:
        settings, rollout = self.settings, self.settings.rollout_steps * num_envs
        size = min(self.batch_size or rollout, rollout)
        length = min(settings.sequence_length, settings.rollout_steps, size)
        return size, length if self.is_recurrent else 1
