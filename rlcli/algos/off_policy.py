"""The base of algorithms that learn from a replay buffer."""

from typing import Annotated, ClassVar

from msgspec import Meta
from torch import Tensor

from rlcli.algos.agent import Agent, AgentSettings, Blueprint, Update
from rlcli.buffers.batches import Transitions
from rlcli.engine.knob import Knob
from rlcli.errors import UsageError
from rlcli.loop.learner import ERRORS
from rlcli.loop.replay_learner import ReplayLearner
from rlcli.settings import Count, Fixed, Fraction, Needs, NonNegativeInt, Positive, PositiveFraction

__all__ = ["ERRORS", "OffPolicy", "OffPolicySettings", "Update"]

_PRIORITIZED = Needs("algo.prioritized=true", lambda agent: agent.settings.prioritized)


class OffPolicySettings(AgentSettings):
    batch_size: Count
    buffer_size: Fixed[Count]
    warmup_steps: NonNegativeInt
    updates_per_step: Positive
    n_step: Annotated[int, Meta(ge=1, le=100)]  # an update is unrolled over these
    tau: PositiveFraction
    prioritized: Fixed[bool]
    priority_alpha: Annotated[Fraction, _PRIORITIZED]
    priority_beta: Annotated[Fraction, _PRIORITIZED]


class OffPolicy(Agent):
    """`explore` stores an "action", and each of `updates` gets `Transitions`."""

    Settings: ClassVar[type[AgentSettings]] = OffPolicySettings
    settings: OffPolicySettings
    Learner = ReplayLearner

    # A recurrent agent's batches are sequences of this length, after this burn-in.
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

    def td_target(self, batch: Transitions, next_value: Tensor) -> Tensor:
        """The n-step target. `next_value` has the batch as its last axis."""
        return self.scale_reward(batch.reward) + batch.discount * next_value
