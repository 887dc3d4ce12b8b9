"""Soft actor-critic (Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications")."""

import math
from typing import Annotated, ClassVar

import torch
from torch import Tensor, nn

from rlcli.algos.agent import AgentSettings, Blueprint, Tensors, Update
from rlcli.algos.networks import Actor, Critics, EnsembleSettings
from rlcli.algos.off_policy import ERRORS, OffPolicy
from rlcli.buffers.replay import Transitions
from rlcli.engine.knob import Knob
from rlcli.engine.optimizer import Target
from rlcli.heads import Distribution, Squashed
from rlcli.nets.observations import Observations
from rlcli.nets.trunk import Inputs, State
from rlcli.settings import Auto, Fixed, Initializes, Needs, Positive, Real

_LEARNED = Needs("algo.learn_temperature=true", lambda agent: agent.settings.learn_temperature)
_AUTO_TARGET = Needs(
    "algo.learn_temperature=true and algo.target_entropy=auto",
    lambda agent: agent.settings.learn_temperature and agent.settings.target_entropy == "auto",
)


class SACSettings(EnsembleSettings):
    temperature: Annotated[Fixed[Positive], Initializes("temperature.log")] = 1.0
    learn_temperature: Fixed[bool]
    target_entropy: Annotated[Real | Auto, _LEARNED]
    entropy_per_action: Annotated[Real, _AUTO_TARGET] = -1.0


class Temperature(nn.Module):
    def __init__(self, start: float, learned: bool) -> None:
        super().__init__()
        log_value = torch.tensor(math.log(start))
        # A fixed one is not saved, so that weights from another run cannot replace it.
        self.log = nn.Parameter(log_value) if learned else nn.Buffer(log_value, persistent=False)

    def forward(self) -> Tensor:
        return self.log.detach().exp()


class SAC(OffPolicy):
    Settings: ClassVar[type[AgentSettings]] = SACSettings
    settings: SACSettings
    heads, needs_bounds = (Squashed,), True

    def __init__(self, settings: SACSettings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        self.actor = Actor(self, settings)
        self.critics = self.make_critics()
        self.target_critics = Target(self.critics)
        self.temperature = Temperature(settings.temperature, settings.learn_temperature)
        entropy = settings.target_entropy
        if entropy == "auto":
            entropy = settings.entropy_per_action * blueprint.spaces.action_size
        self.target_entropy = Knob(entropy)

        self.actor_optimizer = self.make_optimizer(self.actor)
        self.critic_optimizer = self.make_optimizer(self.critics, lr=settings.critic_lr)
        if settings.learn_temperature:
            self.temperature_optimizer = self.make_optimizer(self.temperature, regularized=False)

    def make_critics(self) -> Critics:
        return self.settings.make_critics(self)

    def q(self, inputs: Inputs, action: Tensor) -> Tensor:
        """The value that the actor climbs: the lowest critic's."""
        return self.critics.forward(inputs, action).amin(0)

    def act(self, obs: Observations, state: State, deterministic: bool) -> tuple[Tensor, State]:
        return self.actor.act(self.observe(obs), None, state, deterministic)

    def explore(self, obs: Observations, state: State) -> tuple[Tensor, Tensors, State]:
        action, state = self.actor.explore(self.observe(obs), state, self.warming_up.value)
        # An unsquashed action is stored unclipped: that is how the critics are asked about it.
        return action, {"action": action}, state

    def updates(self) -> list[Update]:
        return [Update(self.update_critics), Update(self.update_actor, self.settings.policy_delay)]

    def update_critics(self, batch: Transitions) -> Tensors:
        with torch.no_grad():
            next_inputs = self.observe(batch.next_obs)
            sample = self.actor(next_inputs).sample()
            next_q = self.target_critics.network(next_inputs, sample.action).amin(0)
            soft_value = next_q - self.temperature() * sample.log_prob  # eq. 3
            target = self.scale_reward(batch.reward) + batch.discount * soft_value

        q, losses = self.critics.fit(self.observe(batch.obs), batch.action, target)
        loss = (batch.weight * losses).mean()  # eq. 5
        self.critic_optimizer.minimize(self.critics.head.loss_weight.value * loss)
        self.target_critics.follow(self.critic_optimizer, self.tau.value)
        return {"loss/critic": loss, "train/q": q.mean(), ERRORS: (q - target).abs().mean(0)}

    def update_actor(self, batch: Transitions) -> Tensors:
        inputs, temperature = self.observe(batch.obs), self.temperature()
        sample = self.actor(inputs).sample()
        entropy = -sample.mean_log_prob
        loss = -self.q(inputs, sample.action).mean() - temperature * entropy  # eq. 9
        self.actor_optimizer.minimize(self.actor.head.loss_weight.value * loss)

        if self.settings.learn_temperature:
            # Eq. 18, on the logarithm, so that the temperature moves as fast when it is small.
            surplus = entropy.detach() - self.target_entropy.value
            self.temperature_optimizer.minimize(self.temperature.log * surplus)
        return {"loss/actor": loss, "train/entropy": entropy, "train/temperature": temperature}

    def distribution(self, obs: Observations, state: State) -> Distribution:
        return self.actor.forward(self.observe(obs))

    def value(self, obs: Observations, state: State, action: Tensor | None = None) -> Tensor:
        """Of `action`, by default the policy's own."""
        action = self.distribution(obs, state).mode() if action is None else action
        return self.q(self.observe(obs), action)
