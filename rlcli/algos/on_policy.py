"""The base of algorithms that learn from rollouts."""

from typing import Annotated, ClassVar

from msgspec import Meta

from rlcli.algos.agent import Agent, AgentSettings
from rlcli.loop.rollout_learner import RolloutLearner
from rlcli.nets.recurrent import RECURRENT
from rlcli.settings import Count, Fixed, Fraction


class OnPolicySettings(AgentSettings):
    rollout_steps: Fixed[Count]
    gae_lambda: Fraction
    sequence_length: Annotated[Fixed[int], Meta(ge=1, le=256), RECURRENT]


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
