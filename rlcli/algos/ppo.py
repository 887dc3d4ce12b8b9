"""Proximal policy optimisation (Schulman et al. 2017).

`ActorCritic` has the networks, the acting and the update. `PPO` gives that update its two clipped
losses; A2C and users' variants give it others.
"""

from typing import Annotated, ClassVar, Literal

import torch
from msgspec import Meta
from torch import Tensor, nn

from rlcli.algos.agent import Agent, AgentSettings, Blueprint, Tensors
from rlcli.algos.networks import Actor, CriticSettings
from rlcli.algos.on_policy import OnPolicy, OnPolicySettings
from rlcli.buffers.rollout import Minibatch
from rlcli.engine.knob import Knob, Schedule
from rlcli.errors import UsageError
from rlcli.heads import Categorical, Distribution, Gaussian, Head, Mixed, Squashed
from rlcli.heads.categorical import Choices, take
from rlcli.nets.observations import Observations, mask_of
from rlcli.nets.trunk import State
from rlcli.settings import Auto, Count, Fixed, NonNegative, Positive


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


class ActorCritic(OnPolicy):
    Settings: ClassVar[type[AgentSettings]] = ActorCriticSettings
    settings: ActorCriticSettings
    heads, supports_rnn = (Gaussian, Categorical, Mixed, Squashed), True

    def __init__(self, settings: ActorCriticSettings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        shared = settings.shared_trunk
        may_share = bool(self.observe.images) and not blueprint.spaces.critic_only
        self.shared = may_share if shared == "auto" else shared
        self.actor = Actor(self, settings)
        self.critic = ValueCritic(self, settings, self.actor, self.shared)
        self.entropy_weight = Knob(settings.entropy_weight)
        if self.shared:
            self.optimizer = self.make_optimizer(self.actor, self.critic)
        else:
            self.optimizer = self.make_optimizer(self.actor)
            self.critic_optimizer = self.make_optimizer(self.critic, lr=settings.critic_lr)

    def forward(
        self,
        obs: Observations,
        state: State,
        first: Tensor | None = None,
        action: Tensor | None = None,
    ) -> tuple[Distribution, Tensor, State]:
        """The policy, the critic's value and the next recurrent state."""
        inputs = self.observe(obs)
        features, state = self.actor.trunk(inputs, state, first)
        policy = self.actor.head(features, mask_of(obs))
        if self.critic.trunk is not None:
            features, state = self.critic.trunk(inputs, state, first)
        return policy, self.critic(features, policy, action), state

    def act(self, obs: Observations, state: State, deterministic: bool) -> tuple[Tensor, State]:
        inputs = self.observe(obs)
        if "critic" in self.state_sizes and self.critic.trunk is not None:
            _, state = self.critic.trunk.encode(inputs, state, None)  # for later values
        return self.actor.act(inputs, mask_of(obs), state, deterministic)

    def explore(self, obs: Observations, state: State) -> tuple[Tensor, Tensors, State]:
        policy, value, state = self.forward(obs, state)
        sample, state = self.actor.sample_held(policy, state)
        stored = {"raw_action": sample.raw, "log_prob": sample.log_prob, "value": value}
        return sample.action, stored, state

    def update(self, batch: Minibatch) -> Tensors:
        policy, value, _ = self.forward(batch.obs, batch.state, batch.first, batch.raw_action)
        advantage = batch.advantage
        if self.settings.normalize_advantage:
            advantage = standardized(advantage, batch.weight)
        losses, metrics = self.policy_loss(policy.raw_log_prob(batch.raw_action), advantage, batch)
        policy_loss, entropy = batch.mean(losses), batch.mean(policy.entropy())
        value_loss = batch.mean(self.value_loss(value, batch.target, batch))

        bonus = self.entropy_weight.value * entropy
        actor_loss = self.actor.head.loss_weight.value * policy_loss - bonus
        critic_loss = self.critic.head.loss_weight.value * value_loss
        if self.shared:
            self.optimizer.minimize(actor_loss + critic_loss)
        else:
            self.optimizer.minimize(actor_loss)
            self.critic_optimizer.minimize(critic_loss)
        totals = {"loss/policy": policy_loss, "loss/value": value_loss, "train/entropy": entropy}
        return totals | metrics

    def policy_loss(
        self, log_prob: Tensor, advantage: Tensor, batch: Minibatch
    ) -> tuple[Tensor, Tensors]:
        """The loss of each sample, and any metrics to log."""
        raise NotImplementedError

    def value_loss(self, value: Tensor, target: Tensor, batch: Minibatch) -> Tensor:
        return (value - target).square()

    def distribution(
        self, obs: Observations, state: State, first: Tensor | None = None
    ) -> Distribution:
        features, _ = self.actor.trunk(self.observe(obs), state, first)
        return self.actor.head.forward(features, mask_of(obs))

    def imitation_loss(
        self, obs: Observations, state: State, first: Tensor | None, action: Tensor, noise: float
    ) -> Tensor:
        return self.distribution(obs, state, first).imitation_loss(action, noise)

    def value(self, obs: Observations, state: State, action: Tensor | None = None) -> Tensor:
        return self.forward(obs, state)[1]


class PPOSettings(ActorCriticSettings):
    epochs: Annotated[int, Meta(ge=1, le=1000)]
    batch_size: Count
    clip_range: Positive
    clip_schedule: Schedule
    value_clip_range: Positive | None
    target_kl: Positive | None


class PPO(ActorCritic):
    """Several passes over each rollout, with the policy kept near the one that collected it."""

    Settings = PPOSettings
    settings: PPOSettings

    def __init__(self, settings: PPOSettings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        self.epochs, self.batch_size = settings.epochs, settings.batch_size
        self.clip_range = Knob(settings.clip_range, settings.clip_schedule)
        value_clip = settings.value_clip_range
        self.value_clip_range = Knob(value_clip) if value_clip else None

    def policy_loss(
        self, log_prob: Tensor, advantage: Tensor, batch: Minibatch
    ) -> tuple[Tensor, Tensors]:
        # Bounded, so that one action that has become wildly more likely cannot overflow the loss.
        log_ratio = (log_prob - batch.log_prob).clamp(max=20)
        ratio, clip_range = log_ratio.exp(), self.clip_range.value
        change = ratio.detach() - 1
        return clipped_surrogate(ratio, advantage, clip_range), {
            "train/approx_kl": batch.mean(change - log_ratio.detach()),
            "train/clip_fraction": batch.mean(change.abs() > clip_range),
        }

    def value_loss(self, value: Tensor, target: Tensor, batch: Minibatch) -> Tensor:
        if self.value_clip_range is None:
            return super().value_loss(value, target, batch)
        return clipped_value_error(value, batch.value, target, self.value_clip_range.value)

    def should_stop_early(self, metrics: dict[str, float]) -> bool:
        target = self.settings.target_kl
        return target is not None and metrics["train/approx_kl"] > 1.5 * target


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip_range: Tensor) -> Tensor:
    """PPO's policy loss (Schulman et al. 2017, eq. 7)."""
    gain = ratio * advantage
    clipped = ratio.detach().clamp(1 - clip_range, 1 + clip_range) * advantage
    return -torch.where(clipped < gain, clipped, gain)  # `minimum`, with a shorter backward pass


def clipped_value_error(
    value: Tensor, old_value: Tensor, target: Tensor, clip_range: Tensor
) -> Tensor:
    """The squared error, with no gain from moving further than `clip_range` from the old value."""
    clipped = old_value + (value - old_value).clamp(-clip_range, clip_range)
    return torch.maximum((value - target).square(), (clipped - target).square())


def standardized(values: Tensor, weight: Tensor) -> Tensor:
    """`values` with mean 0 and std 1 under weights that sum to 1. A lone value is kept."""
    centred = values - (weight * values).sum()
    std = (weight * centred.square()).sum().sqrt()
    return torch.where(weight < 1, centred / (std + 1e-8), values)
