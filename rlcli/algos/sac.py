"""Soft actor-critic (Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications")."""

import math

import torch
from torch import nn

from rlcli.algos.agent import Blueprint, Tensors
from rlcli.algos.q_actor_critic import QActorCritic, QActorCriticSettings
from rlcli.buffers.batches import Transitions
from rlcli.engine.knob import Knob
from rlcli.heads import Squashed
from rlcli.settings import Auto, Positive, Real


class SACSettings(QActorCriticSettings):
    temperature: Positive
    learn_temperature: bool
    target_entropy: Real | Auto

    fixed = (*QActorCriticSettings.fixed, "temperature", "learn_temperature")


class Temperature(nn.Module):
    def __init__(self, start: float, learned: bool) -> None:
        super().__init__()
        log_value = torch.tensor(math.log(start))
        # A fixed one is not saved, so that weights from another run cannot replace it.
        self.log = nn.Parameter(log_value) if learned else nn.Buffer(log_value, persistent=False)

    def forward(self) -> torch.Tensor:
        return self.log.detach().exp()


class SAC(QActorCritic):
    Settings = SACSettings
    settings: SACSettings
    heads = (Squashed,)

    def __init__(self, settings: SACSettings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        target = settings.target_entropy
        self.target_entropy = Knob(-blueprint.spaces.action_size if target == "auto" else target)
        self.temperature = Temperature(settings.temperature, settings.learn_temperature)
        self.actor_optimizer = self.make_optimizer(self.actor, self.temperature)

    def update_critics(self, batch: Transitions) -> Tensors:
        with torch.no_grad():
            next_inputs = self.observe(batch.next_obs)
            sample = self.actor(next_inputs).sample()
            next_q = self.target_critics.network(next_inputs, sample.action).amin(0)
            soft_value = next_q - self.temperature() * sample.log_prob  # eq. 3
        metrics = self.fit_critics(batch, soft_value)  # eq. 5
        self.target_critics.follow(self.critic_optimizer, self.tau.value)
        return metrics

    def update_actor(self, batch: Transitions) -> Tensors:
        inputs, temperature = self.observe(batch.obs), self.temperature()
        sample = self.actor(inputs).sample()
        entropy = -sample.mean_log_prob
        loss = -self.critics(inputs, sample.action).amin(0).mean() - temperature * entropy  # eq. 9
        # Eq. 18, on the logarithm, so that the temperature moves as fast when it is small.
        temperature_loss = self.temperature.log * (entropy.detach() - self.target_entropy.value)
        self.actor_optimizer.minimize(self.actor.head.loss_weight.value * loss + temperature_loss)
        return {"loss/actor": loss, "train/entropy": entropy, "train/temperature": temperature}

    def idle_settings(self) -> dict[str, str]:
        target = () if self.settings.learn_temperature else ("algo.target_entropy",)
        return super().idle_settings() | dict.fromkeys(target, "algo.learn_temperature=true")
