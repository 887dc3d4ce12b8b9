"""Twin delayed DDPG (Fujimoto et al. 2018). With one critic, no delay and no noise, it is DDPG."""

import torch

from rlcli.algos.agent import Blueprint, Tensors
from rlcli.algos.q_actor_critic import QActorCritic, QActorCriticSettings
from rlcli.buffers.batches import Transitions
from rlcli.engine.knob import Knob
from rlcli.engine.optimizer import Target
from rlcli.heads import Deterministic
from rlcli.settings import NonNegative


class TD3Settings(QActorCriticSettings):
    target_noise: NonNegative
    target_noise_clip: NonNegative


class TD3(QActorCritic):
    Settings = TD3Settings
    settings: TD3Settings
    heads = (Deterministic,)

    def __init__(self, settings: TD3Settings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        self.target_noise = Knob(settings.target_noise)
        self.target_noise_clip = Knob(settings.target_noise_clip)
        self.actor_optimizer = self.make_optimizer(self.actor)
        self.target_actor = Target(self.actor)

    def update_critics(self, batch: Transitions) -> Tensors:
        with torch.no_grad():
            next_inputs, limit = self.observe(batch.next_obs), self.target_noise_clip.value
            action = self.target_actor.network(next_inputs).mode()
            noise = (self.target_noise.value * torch.randn_like(action)).clamp(-limit, limit)
            next_q = self.target_critics.network(next_inputs, (action + noise).clamp(-1, 1))
        return self.fit_critics(batch, next_q.amin(0))

    def update_actor(self, batch: Transitions) -> Tensors:
        inputs = self.observe(batch.obs)
        loss = -self.critics.first(inputs, self.actor(inputs).mode()).mean()
        self.actor_optimizer.minimize(self.actor.head.loss_weight.value * loss)
        self.target_actor.follow(self.actor_optimizer, self.tau.value)
        self.target_critics.follow(self.critic_optimizer, self.tau.value)
        return {"loss/actor": loss}

    def idle_settings(self) -> dict[str, str]:
        clip = () if self.settings.target_noise else ("algo.target_noise_clip",)
        return super().idle_settings() | dict.fromkeys(clip, "algo.target_noise above 0")
