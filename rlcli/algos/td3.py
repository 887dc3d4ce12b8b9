"""Twin delayed DDPG (Fujimoto et al. 2018). With one critic, no delay and no noise, it is DDPG."""

from typing import Annotated

import torch
from torch import Tensor

from rlcli.algos.agent import Blueprint, Tensors, Update
from rlcli.algos.networks import Actor, EnsembleSettings
from rlcli.algos.off_policy import ERRORS, OffPolicy
from rlcli.buffers.replay import Transitions
from rlcli.engine.knob import Knob
from rlcli.engine.optimizer import Target
from rlcli.heads import Deterministic, Distribution
from rlcli.nets.observations import Observations
from rlcli.nets.trunk import State
from rlcli.settings import Needs, NonNegative

_NOISY = Needs("algo.target_noise above 0", lambda agent: agent.settings.target_noise)


class TD3Settings(EnsembleSettings):
    target_noise: NonNegative
    target_noise_clip: Annotated[NonNegative, _NOISY]


class TD3(OffPolicy):
    Settings = TD3Settings
    settings: TD3Settings
    heads, needs_bounds = (Deterministic,), True

    def __init__(self, settings: TD3Settings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        self.actor = Actor(self, settings)
        self.critics = settings.make_critics(self)
        self.target_actor, self.target_critics = Target(self.actor), Target(self.critics)
        self.actor_optimizer = self.make_optimizer(self.actor)
        self.critic_optimizer = self.make_optimizer(self.critics, lr=settings.critic_lr)
        self.target_noise = Knob(settings.target_noise)
        self.target_noise_clip = Knob(settings.target_noise_clip)

    def act(self, obs: Observations, state: State, deterministic: bool) -> tuple[Tensor, State]:
        return self.actor.act(self.observe(obs), None, state, deterministic)

    def explore(self, obs: Observations, state: State) -> tuple[Tensor, Tensors, State]:
        action, state = self.actor.explore(self.observe(obs), state, self.warming_up.value)
        return action, {"action": action}, state

    def updates(self) -> list[Update]:
        return [Update(self.update_critics), Update(self.update_actor, self.settings.policy_delay)]

    def update_critics(self, batch: Transitions) -> Tensors:
        with torch.no_grad():
            next_inputs, limit = self.observe(batch.next_obs), self.target_noise_clip.value
            action = self.target_actor.network(next_inputs).mode()
            noise = (self.target_noise.value * torch.randn_like(action)).clamp(-limit, limit)
            next_q = self.target_critics.network(next_inputs, (action + noise).clamp(-1, 1))
            target = self.scale_reward(batch.reward) + batch.discount * next_q.amin(0)

        q, losses = self.critics.fit(self.observe(batch.obs), batch.action, target)
        loss = (batch.weight * losses).mean()
        self.critic_optimizer.minimize(self.critics.head.loss_weight.value * loss)
        return {"loss/critic": loss, "train/q": q.mean(), ERRORS: (q - target).abs().mean(0)}

    def update_actor(self, batch: Transitions) -> Tensors:
        inputs = self.observe(batch.obs)
        loss = -self.critics(inputs, self.actor(inputs).mode(), count=1).mean()
        self.actor_optimizer.minimize(self.actor.head.loss_weight.value * loss)
        self.target_actor.follow(self.actor_optimizer, self.tau.value)
        self.target_critics.follow(self.critic_optimizer, self.tau.value)
        return {"loss/actor": loss}

    def distribution(self, obs: Observations, state: State) -> Distribution:
        return self.actor.forward(self.observe(obs))

    def value(self, obs: Observations, state: State, action: Tensor | None = None) -> Tensor:
        """The lowest critic's value of `action`, by default the policy's own."""
        action = self.distribution(obs, state).mode() if action is None else action
        return self.critics.forward(self.observe(obs), action).amin(0)
