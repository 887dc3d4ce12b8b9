"""The on-policy actor-critic that PPO and A2C share. They differ in their losses."""

from typing import Literal

from torch import Tensor

from rlcli.algos.agent import Agent, Blueprint, Tensors
from rlcli.algos.losses import standardized
from rlcli.algos.networks import Actor, critic_layers
from rlcli.algos.settings import CriticSettings, SequenceLength
from rlcli.buffers.rollout import Minibatch
from rlcli.engine.knob import Knob
from rlcli.errors import UsageError
from rlcli.heads import Categorical, Distribution, Gaussian, Head, Mixed, Squashed
from rlcli.heads.categorical import Choices, take
from rlcli.nets.composite import Composite
from rlcli.nets.observations import Observations, mask_of
from rlcli.nets.trunk import State
from rlcli.settings import Auto, Count, Fraction, NonNegative


class ActorCriticSettings(CriticSettings):
    rollout_steps: Count
    gae_lambda: Fraction
    normalize_advantage: bool
    entropy_weight: NonNegative
    shared_trunk: bool | Auto
    critic_outputs: Literal["one", "per_action"]
    sequence_length: SequenceLength

    fixed = (
        *CriticSettings.fixed,
        "rollout_steps",
        "shared_trunk",
        "critic_outputs",
        "sequence_length",
    )


class ActorCritic(Agent):
    settings: ActorCriticSettings
    heads = (Gaussian, Categorical, Mixed, Squashed)
    takes_memory = True

    # How the loop serves a rollout: by default whole, and once.
    epochs = 1
    batch_size: int | None = None

    def __init__(self, settings: ActorCriticSettings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        self.shared = (
            bool(self.observe.images) if settings.shared_trunk == "auto" else settings.shared_trunk
        )
        self.per_action = settings.critic_outputs == "per_action"
        self.entropy_weight = Knob(settings.entropy_weight)
        self.actor = Actor(self, settings)
        if self.per_action and not isinstance(self.actor.head, Categorical):
            raise UsageError("algo.critic_outputs=per_action needs discrete actions.")
        self.critic = _Critic(self, settings)
        if self.shared:
            self.optimizer = self.make_optimizer(self.actor, self.critic)
        else:
            self.optimizer = self.make_optimizer(self.actor)
            self.critic_optimizer = self.make_optimizer(self.critic, lr=settings.critic_lr)

    def policy_loss(
        self, log_prob: Tensor, advantage: Tensor, batch: Minibatch
    ) -> tuple[Tensor, Tensors]:
        """The loss of each sample, and any metrics to log."""
        raise NotImplementedError

    def value_loss(self, value: Tensor, target: Tensor, batch: Minibatch) -> Tensor:
        return (value - target).square()

    def has_gone_far_enough(self, metrics: dict[str, float]) -> bool:
        """Whether to skip the rest of this rollout's updates."""
        return False

    def act(self, obs: Observations, state: State, deterministic: bool) -> tuple[Tensor, State]:
        inputs = self.observe(obs)
        if "critic" in self.state_sizes and self.critic.trunk is not None:
            # Or later values would forget this step.
            _, state = self.critic.trunk.encode(inputs, state, None)
        return self.actor.act(inputs, mask_of(obs), state, deterministic)

    def explore(self, obs: Observations, state: State) -> tuple[Tensor, Tensors, State]:
        policy, values, state = self._both(obs, state)
        sample, state = self.actor.draw(policy, state)
        value = self._state_value(policy, values)
        return (
            sample.action,
            {"raw_action": sample.raw, "log_prob": sample.log_prob, "value": value},
            state,
        )

    def update(self, batch: Minibatch) -> Tensors:
        paired = self._both_side_by_side(batch)
        policy, values = paired or self._both(batch.obs, batch.state, batch.first)[:2]
        advantage = batch.advantage
        if self.settings.normalize_advantage:
            advantage = standardized(advantage, batch.weight)
        losses, metrics = self.policy_loss(policy.raw_log_prob(batch.raw_action), advantage, batch)
        policy_loss, entropy = batch.mean(losses), batch.mean(policy.entropy())

        value = take(values, batch.raw_action).mean(-1) if self.per_action else values
        value_loss = batch.mean(self.value_loss(value, batch.target, batch))

        actor_loss = (
            self.actor.head.loss_weight.value * policy_loss - self.entropy_weight.value * entropy
        )
        critic_loss = self.critic.head.loss_weight.value * value_loss
        if self.shared:
            self.optimizer.minimize(actor_loss + critic_loss)
        elif paired:  # one graph, and so one backward pass
            self.optimizer.minimize(actor_loss + critic_loss, self.critic_optimizer)
        else:
            self.optimizer.minimize(actor_loss)
            self.critic_optimizer.minimize(critic_loss)
        return {
            "loss/policy": policy_loss,
            "loss/value": value_loss,
            "train/entropy": entropy,
        } | metrics

    def distribution(self, obs: Observations, state: State) -> Distribution:
        features, _ = self.actor.trunk(self.observe(obs), state)
        policy: Distribution = self.actor.head(features, mask_of(obs))
        return policy

    def value(self, obs: Observations, state: State, action: Tensor | None = None) -> Tensor:
        return self._state_value(*self._both(obs, state)[:2])

    def idle_settings(self) -> dict[str, str]:
        apart = ("algo.critic_hidden", "algo.critic_lr", "algo.critic_layer_norm")
        return super().idle_settings() | dict.fromkeys(
            apart if self.shared else (), "algo.shared_trunk=false"
        )

    def _both(
        self, obs: Observations, state: State, first: Tensor | None = None
    ) -> tuple[Distribution, Tensor, State]:
        """The policy, the critic's values (one, or one for each option) and the next state."""
        inputs = self.observe(obs)
        features, state = self.actor.trunk(inputs, state, first)
        policy = self.actor.head(features, mask_of(obs))
        if self.critic.trunk is not None:
            features, state = self.critic.trunk(inputs, state, first)
        return policy, self._values(features), state

    def _both_side_by_side(self, batch: Minibatch) -> tuple[Distribution, Tensor] | None:
        """`_both` in fewer calls, if the two have memories that can take a sequence together."""
        trunk, other = self.actor.trunk, self.critic.trunk
        if batch.first is None or other is None or not trunk.pairs_with(other):
            return None
        features, others = trunk.beside(other, self.observe(batch.obs), batch.state, batch.first)
        return self.actor.head(features, mask_of(batch.obs)), self._values(others)

    def _values(self, features: Tensor) -> Tensor:
        values = self.critic.head.project(features)
        if self.per_action and isinstance(self.actor.head, Categorical):
            return self.actor.head.options.arrange(values)
        return values.squeeze(-1)

    def _state_value(self, policy: Distribution, values: Tensor) -> Tensor:
        if isinstance(policy, Choices) and self.per_action:
            return (policy.probs * values).sum(-1).mean(-1)
        return values


class _Critic(Composite):
    def __init__(self, agent: ActorCritic, settings: ActorCriticSettings) -> None:
        super().__init__()
        layers = critic_layers(agent, settings)
        self.trunk = (
            None if agent.shared else agent.make_trunk("critic", settings.widths("critic"), layers)
        )
        self.head = Head(
            (self.trunk or agent.actor.trunk).out_features,
            out_features=sum(agent.blueprint.spaces.choices) if agent.per_action else 1,
            layers=layers,
            gain=settings.critic_gain,
            loss_weight=settings.critic_loss_weight,
        )
