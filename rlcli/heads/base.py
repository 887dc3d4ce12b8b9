"""What all heads share."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from rlcli.engine.knob import Knob
from rlcli.nets.layers import MLP, Gain, Layers, layer_class
from rlcli.settings import Changeable, NonNegative, Widths

ActionKind = Literal["continuous", "discrete", "mixed"]


class Head(nn.Module):
    """Optional hidden layers, then an output layer. As it stands, it is a value head."""

    serves: ClassVar[ActionKind | None] = None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        layers: Layers = Layers(),
        hidden: Widths = (),
        output_activation: str | None = None,
        gain: Gain = 0.01,
        loss_weight: Changeable[NonNegative] = 1.0,
    ) -> None:
        super().__init__()
        self.hidden = MLP(in_features, hidden, layers)
        self.output = layers.linear(self.hidden.out_features, out_features, gain)
        if output_activation is not None:
            activation = layer_class(output_activation, "head.output_activation")
            self.output = nn.Sequential(self.output, activation())
        self.loss_weight = Knob(loss_weight)

    def project(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.output(self.hidden(features) if self.hidden else features)
        return outputs

    def forward(self, features: Tensor) -> Any:
        return self.project(features)


class Distribution:
    """Over a batch of actions. A raw action is one as drawn, before any squashing."""

    def parameters(self) -> dict[str, Tensor]:
        raise NotImplementedError

    def mode(self) -> Tensor:
        """The action to take when acting deterministically."""
        raise NotImplementedError

    def sample(self, latent: Tensor | None = None) -> "Sample":
        """Draw an action. The same `latent` noise always gives the same one."""
        raise NotImplementedError

    def log_prob(self, action: Tensor) -> Tensor:
        return self.raw_log_prob(action)

    def raw_log_prob(self, raw: Tensor) -> Tensor:
        """The log-probability of the action that `raw` becomes."""
        raise NotImplementedError

    def sample_log_prob(self, sample: "Sample") -> Tensor:
        return self.raw_log_prob(sample.raw)

    def entropy(self) -> Tensor:
        raise NotImplementedError

    def imitation_loss(self, action: Tensor, noise: float) -> Tensor:
        """For each row, how far this is from taking `action` and exploring with `noise`."""
        mode = self.mode()
        if mode.is_floating_point():  # likelihood would fit the easy states and give up on others
            return (mode - action).square().sum(-1)
        return -self.log_prob(action.long())

    def diagnostics(self) -> dict[str, Tensor]:
        """Values whose mean, standard deviation and range are logged."""
        return self.parameters()


@dataclass(frozen=True)
class Sample:
    distribution: Distribution
    latent: Tensor
    raw: Tensor
    action: Tensor

    @property
    def parameters(self) -> dict[str, Tensor]:
        return self.distribution.parameters()

    @property
    def log_prob(self) -> Tensor:
        return self.distribution.sample_log_prob(self)

    @property
    def mean_log_prob(self) -> Tensor:
        return self.log_prob.mean()


class PolicyHead(Head):
    """A head that returns a `Distribution`."""

    smoothing: float = 0.0

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Distribution:
        raise NotImplementedError

    def next_latent(self, previous: Tensor) -> Tensor:
        """Unit-variance noise with correlation `smoothing` to `previous`; zeros start afresh."""
        fresh = torch.randn_like(previous)
        mixed = self.smoothing * previous + math.sqrt(1 - self.smoothing**2) * fresh
        return torch.where(previous == 0, fresh, mixed)
