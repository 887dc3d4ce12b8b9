"""The settings and the critic of the on-policy actor-critic, whose algorithm is in ppo.py."""

from typing import Literal

from torch import Tensor, nn

from rlcli.algos.agent import Agent
from rlcli.algos.networks import Actor, CriticSettings
from rlcli.algos.on_policy import OnPolicySettings
from rlcli.errors import UsageError
from rlcli.heads import Categorical, Distribution, Head
from rlcli.heads.categorical import Choices, take
from rlcli.settings import Auto, Fixed, NonNegative


class ActorCriticSettings(OnPolicySettings, CriticSettings):
    normalize_advantage: bool
    entropy_weight: NonNegative
    shared_trunk: Fixed[bool | Auto]
    critic_outputs: Fixed[Literal["one", "per_action"]]


class ValueCritic(nn.Module):
    """Learns one value, or one for each option. If `shared`, it sits on the actor's trunk."""

    def __init__(
        self, agent: Agent, settings: ActorCriticSettings, actor: Actor, shared: bool
    ) -> None:
        super().__init__()
        self.options = None
        if settings.critic_outputs == "per_action":
            if not isinstance(actor.head, Categorical):
                raise UsageError("algo.critic_outputs=per_action needs discrete actions.")
            self.options = actor.head.options
        layers, hidden = settings.critic_layers(agent.layers), settings.widths("critic")
        self.trunk = None if shared else agent.make_trunk("critic", hidden, layers)
        self.head = Head(
            (self.trunk or actor.trunk).out_features,
            out_features=sum(agent.blueprint.spaces.choices) if self.options else 1,
            layers=layers,
            gain=settings.critic_gain,
            loss_weight=settings.critic_loss_weight,
        )

    def forward(self, features: Tensor, policy: Distribution, action: Tensor | None) -> Tensor:
        """The value under `policy`, or that of `action` where each option has one."""
        values = self.head.project(features)
        if self.options is None:
            return values.squeeze(-1)
        assert isinstance(policy, Choices)
        values = self.options.arrange(values)
        per_choice = (policy.probs * values).sum(-1) if action is None else take(values, action)
        return per_choice.mean(-1)
