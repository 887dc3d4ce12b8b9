"""An actor that climbs state-action critics: the frame that SAC and TD3 share."""

import torch
from torch import Tensor

from rlcli.algos.agent import Blueprint, Tensors
from rlcli.algos.networks import Actor, Critics
from rlcli.algos.off_policy import ERRORS, OffPolicy, OffPolicySettings, Update
from rlcli.algos.settings import CriticSettings, Ensemble
from rlcli.buffers.batches import Transitions
from rlcli.engine.optimizer import Target
from rlcli.heads import Distribution
from rlcli.nets.observations import Observations
from rlcli.nets.trunk import State
from rlcli.settings import Count


class QActorCriticSettings(OffPolicySettings, CriticSettings):
    critics: Ensemble
    policy_delay: Count

    fixed = (*OffPolicySettings.fixed, *CriticSettings.fixed, "critics")


class QActorCritic(OffPolicy):
    settings: QActorCriticSettings
    needs_bounds = True

    def __init__(self, settings: QActorCriticSettings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        self.actor = Actor(self, settings)
        self.critics = Critics(self, settings, settings.critics)
        self.critic_optimizer = self.make_optimizer(self.critics, lr=settings.critic_lr)
        self.target_critics = Target(self.critics)

    def update_critics(self, batch: Transitions) -> Tensors:
        raise NotImplementedError

    def update_actor(self, batch: Transitions) -> Tensors:
        raise NotImplementedError

    def updates(self) -> list[Update]:
        return [Update(self.update_critics), Update(self.update_actor, self.settings.policy_delay)]

    def fit_critics(self, batch: Transitions, next_value: Tensor) -> Tensors:
        values = self.critics(self.observe(batch.obs), batch.action)
        errors = values - self.td_target(batch, next_value)
        loss = (batch.weight * errors.square()).mean()
        self.critic_optimizer.minimize(self.critics.head.loss_weight.value * loss)
        return {"loss/critic": loss, "train/q": values.mean(), ERRORS: errors.abs().mean(0)}

    def act(self, obs: Observations, state: State, deterministic: bool) -> tuple[Tensor, State]:
        return self.actor.act(self.observe(obs), None, state, deterministic)

    def explore(self, obs: Observations, state: State) -> tuple[Tensor, Tensors, State]:
        sample, state = self.actor.draw(self.actor(self.observe(obs)), state)
        # erf turns the normal latent into a uniform action, as smooth over time as the latent is.
        uniform = torch.erf(sample.latent * 0.5**0.5)
        # An unsquashed action is stored unclipped: that is how the critics are asked about it.
        action = torch.where(self.warming_up.value > 0, uniform, sample.action)
        return action, {"action": action}, state

    def distribution(self, obs: Observations, state: State) -> Distribution:
        return self.actor.forward(self.observe(obs))

    def value(self, obs: Observations, state: State, action: Tensor | None = None) -> Tensor:
        """The lowest critic's value of `action`, by default the policy's own."""
        action = self.distribution(obs, state).mode() if action is None else action
        return self.critics.forward(self.observe(obs), action).amin(0)
