"""Advantage actor-critic: the synchronous form of A3C (Mnih et al. 2016)."""

from torch import Tensor

from rlcli.algos.agent import Tensors
from rlcli.algos.ppo import ActorCritic
from rlcli.buffers.rollout import Minibatch


class A2C(ActorCritic):
    """One policy-gradient step on each whole rollout."""

    def policy_loss(
        self, log_prob: Tensor, advantage: Tensor, batch: Minibatch
    ) -> tuple[Tensor, Tensors]:
        return -log_prob * advantage, {}
