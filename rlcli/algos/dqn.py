"""Deep Q-networks (Mnih et al. 2015), with double Q-learning (van Hasselt et al. 2016)."""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from rlcli.algos.agent import Blueprint, Tensors
from rlcli.algos.off_policy import ERRORS
from rlcli.algos.q_learning import EpsilonGreedy, QLearner, QLearningSettings, QNetwork
from rlcli.buffers.replay import Transitions
from rlcli.engine.optimizer import Target
from rlcli.heads import Q
from rlcli.heads.categorical import take
from rlcli.nets.observations import Observations, mask_of
from rlcli.nets.trunk import State


class DQN(QLearner):
    Settings = QLearningSettings
    settings: QLearningSettings
    online: QNetwork[Q]
    heads = (Q,)

    def __init__(self, settings: QLearningSettings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        self.online = QNetwork(self)
        self.target = Target(self.online)
        self.optimizer = self.make_optimizer(self.online)
        self.epsilon = EpsilonGreedy(self, settings)
        if self.is_recurrent:
            self.sequence_length, self.burn_in = settings.sequence_length, settings.burn_in

    def q(self, obs: Observations, state: State) -> tuple[Tensor, State]:
        features, state = self.online.trunk(self.observe(obs), state)
        return self.online.head(features), state

    def act(self, obs: Observations, state: State, deterministic: bool) -> tuple[Tensor, State]:
        q, state = self.q(obs, state)
        if not deterministic:
            q, state = self.epsilon.perturb(q, state)
        return self.online.head.combinations[self.best(q, obs)], state

    def explore(self, obs: Observations, state: State) -> tuple[Tensor, Tensors, State]:
        q, state = self.epsilon.perturb(*self.q(obs, state), self.warming_up.value)
        choice = self.best(q, obs)
        return self.online.head.combinations[choice], {"action": choice.short()}, state

    def best(self, q: Tensor, obs: Observations) -> Tensor:
        return self.online.head.masked(q, mask_of(obs)).argmax(-1)

    def update(self, batch: Transitions) -> Tensors:
        online, target_network = self.online, self.target.network
        features = online.features(batch, self.observe)
        with torch.no_grad():
            next_q = target_network.head(target_network.features(batch, self.observe).next())
            ranking = online.head(features.next()) if self.settings.double else next_q
            next_value = take(next_q, self.best(ranking, batch.next_obs))
            target = self.scale_reward(batch.reward) + batch.discount * next_value

        q = take(online.head(features.now()), batch.action)
        loss = (batch.weight * huber_loss(q, target, reduction="none")).mean()
        self.optimizer.minimize(online.head.loss_weight.value * loss)
        self.target.follow(self.optimizer, self.tau.value)
        return {"loss/q": loss, "train/q": q.mean(), ERRORS: batch.per_sample((q - target).abs())}

    def value(self, obs: Observations, state: State, action: Tensor | None = None) -> Tensor:
        """That of the best allowed action."""
        q, _ = self.q(obs, state)
        return take(q, self.best(q, obs))

    def diagnostics(self, obs: Observations, state: State) -> Tensors:
        return {"q": self.q(obs, state)[0]}
