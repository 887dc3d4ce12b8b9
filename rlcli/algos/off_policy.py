"""What algorithms that learn from a replay buffer share."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from rlcli.algos.agent import Agent, Blueprint, Tensors
from rlcli.algos.settings import AgentSettings, ReturnSteps
from rlcli.buffers.batches import Transitions
from rlcli.engine.knob import Knob
from rlcli.errors import UsageError
from rlcli.settings import Count, Fraction, NonNegativeInt, Positive, PositiveFraction

ERRORS = "errors"  # an update's one result that is no metric: each sample's error, for priorities
UpdateFunction = Callable[[Transitions], Tensors]


class OffPolicySettings(AgentSettings):
    batch_size: Count
    buffer_size: Count
    warmup_steps: NonNegativeInt
    updates_per_step: Positive
    n_step: ReturnSteps
    tau: PositiveFraction
    prioritized: bool
    priority_alpha: Fraction
    priority_beta: Fraction

    fixed = (*AgentSettings.fixed, "buffer_size", "prioritized")


class Update(NamedTuple):
    """One part of learning from a batch, done for every `every`th batch."""

    function: UpdateFunction
    every: int = 1


class OffPolicy(Agent):
    settings: OffPolicySettings

    # How a recurrent agent wants its batches: sequences of this length, after this burn-in.
    sequence_length = 1
    burn_in = 0

    def __init__(self, settings: OffPolicySettings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        if settings.buffer_size < settings.batch_size:
            raise UsageError(
                f"algo.buffer_size={settings.buffer_size} cannot hold one batch "
                f"of algo.batch_size={settings.batch_size}."
            )
        self.gamma, self.tau = Knob(settings.gamma), Knob(settings.tau)
        self.warming_up = Knob(1)  # 1 while actions are to be drawn uniformly, then 0

    def updates(self) -> list[Update]:
        raise NotImplementedError

    def td_target(self, batch: Transitions, next_value: Tensor) -> Tensor:
        """`next_value` has the batch as its last axis."""
        return self.scale_reward(batch.outcome.reward) + batch.outcome.discount * next_value

    @property
    def follows_budget(self) -> bool:
        return super().follows_budget or (
            self.settings.prioritized and self.settings.priority_beta < 1
        )

    def idle_settings(self) -> dict[str, str]:
        priorities = (
            () if self.settings.prioritized else ("algo.priority_alpha", "algo.priority_beta")
        )
        return super().idle_settings() | dict.fromkeys(priorities, "algo.prioritized=true")
