"""Truncated quantile critics (Kuznetsov et al. 2020): SAC whose critics learn quantiles.

Where SAC curbs overestimation with the lowest critic, TQC pools the quantiles of all critics and
drops the highest few. It acts, and steps its actor and temperature, as SAC does.
"""

from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor

from rlcli.algos.agent import Tensors
from rlcli.algos.networks import Critics
from rlcli.algos.off_policy import ERRORS
from rlcli.algos.sac import SAC, SACSettings
from rlcli.buffers.replay import Transitions
from rlcli.errors import UsageError
from rlcli.heads.q import quantile_huber
from rlcli.nets.cost import Cost
from rlcli.nets.trunk import Inputs
from rlcli.settings import Fixed, NonNegativeInt


class TQCSettings(SACSettings):
    quantiles: Annotated[Fixed[int], Meta(ge=1, le=1024)]
    dropped_quantiles: NonNegativeInt

    def __post_init__(self) -> None:
        if self.critic_bins:
            raise UsageError("algo.critic_bins is for sac and td3: tqc's critics learn quantiles.")
        if self.dropped_quantiles >= self.quantiles:
            raise UsageError(
                f"algo.dropped_quantiles={self.dropped_quantiles} leaves none of "
                f"algo.quantiles={self.quantiles}."
            )


class TQC(SAC):
    Settings = TQCSettings
    settings: TQCSettings

    def make_critics(self) -> Critics:
        return Critics(self, self.settings, self.settings.critics, self.settings.quantiles)

    def q(self, inputs: Inputs, action: Tensor) -> Tensor:
        """The value that the actor climbs: the mean of all quantiles, with none dropped."""
        return self.critics.forward(inputs, action).mean((0, 2))

    def update_critics(self, batch: Transitions) -> Tensors:
        critics, count = self.settings.critics, self.settings.quantiles
        with torch.no_grad():
            next_inputs = self.observe(batch.next_obs)
            sample = self.actor(next_inputs).sample()
            atoms = _pooled(self.target_critics.network(next_inputs, sample.action))
            kept = atoms.sort().values[:, : critics * (count - self.settings.dropped_quantiles)]
            soft_values = kept - (self.temperature() * sample.log_prob)[:, None]
            targets = self.td_target(batch, soft_values.T).T

        quantiles = _pooled(self.critics(self.observe(batch.obs), batch.action))
        midpoints = (torch.arange(count, device=quantiles.device) + 0.5) / count
        errors = quantile_huber(quantiles, midpoints.repeat(critics), targets, kappa=1.0)
        errors = errors / (critics * count)
        loss = (batch.weight * errors).mean()
        self.critic_optimizer.minimize(self.critics.head.loss_weight.value * loss)
        self.target_critics.follow(self.critic_optimizer, self.tau.value)
        return {"loss/critic": loss, "train/q": quantiles.mean(), ERRORS: errors}

    def cost(self) -> Cost:
        cost, atoms = super().cost(), self.settings.critics * self.settings.quantiles
        return cost._replace(floats=cost.floats + 4 * atoms**2)  # the loss's working arrays


def _pooled(quantiles: Tensor) -> Tensor:
    """From [critics, batch, quantiles] to [batch, all quantiles]."""
    return quantiles.transpose(0, 1).flatten(1)
