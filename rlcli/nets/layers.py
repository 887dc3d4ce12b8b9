"""Dense layers, alone or as an ensemble that runs in one batched matmul."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from rlcli.errors import UsageError
from rlcli.settings import Fixed, Initializes, Needs, Positive
from rlcli.settings.recipe import locate

Gain = Annotated[
    Fixed[Positive],
    Initializes(),
    Needs("algo.init=orthogonal", lambda agent: agent.layers.init == "orthogonal"),
]


def layer_class(name: str, key: str, is_dense: bool = False) -> type[nn.Module]:
    """An activation or dense class: torch.nn's by its short name, or any by its import path."""
    found = locate(name, key, within=nn)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise UsageError(f"{key}={name} is not a torch.nn.Module class.")
    if found.__module__.startswith("torch.") and not _gives_width(found, is_dense):
        role = "take the numbers of inputs and outputs" if is_dense else "keep its input's shape"
        raise UsageError(
            f"{key}={name} cannot be used: it must {role}, and need no other argument."
        )
    return found


def _gives_width(kind: type[nn.Module], is_dense: bool) -> bool:
    try:
        with torch.random.fork_rng(devices=[]):
            output = (kind(4, 6) if is_dense else kind())(torch.zeros(2, 4))
        return bool(output.shape == (2, 6 if is_dense else 4))
    except Exception:  # each layer objects in its own way
        return False


@dataclass(frozen=True)
class Layers:
    """The style of a network's dense layers."""

    activation: Callable[[], nn.Module] = nn.ReLU
    dense: Callable[[int, int], nn.Module] = nn.Linear
    layer_norm: bool = False
    unit_weights: bool = False
    residual: bool = False
    init: Literal["torch", "orthogonal"] = "torch"
    gain: float = math.sqrt(2)  # of hidden layers, when orthogonal
    copies: int | None = None  # of an ensemble, whose outputs lead with an axis of this length

    def initialize[Layer: nn.Module](self, layer: Layer, gain: float | None = None) -> Layer:
        if self.init == "orthogonal":
            for name, parameter in layer.named_parameters():
                if name.endswith("weight") and parameter.dim() > 1:
                    nn.init.orthogonal_(parameter, self.gain if gain is None else gain)
                elif name.endswith("bias"):
                    nn.init.zeros_(parameter)
        return layer

    def linear(self, inputs: int, outputs: int, gain: float | None = None) -> nn.Module:
        if self.copies is None:
            return self.initialize(self.dense(inputs, outputs), gain)
        layers = [self.initialize(self.dense(inputs, outputs), gain) for _ in range(self.copies)]
        return BatchedLinear(layers) if self.dense is nn.Linear else Stacked(layers)

    def norm(self, width: int) -> list[nn.Module]:
        """With no scale of its own, one norm serves a whole ensemble."""
        return [nn.LayerNorm(width, elementwise_affine=False)] if self.layer_norm else []

    def nonlinearity(self) -> nn.Module:
        """The members of an ensemble share an activation, unless it has weights."""
        first = self.activation()
        if self.copies is None or not first.state_dict():
            return first
        return Stacked([first, *(self.activation() for _ in range(self.copies - 1))])


class MLP(nn.Sequential):
    """Dense layers of the given widths, each followed by the activation.

    If they are `residual`, each width after the first is that of a residual block's inner layer.
    """

    def __init__(self, in_features: int, hidden: Sequence[int], layers: Layers = Layers()) -> None:
        super().__init__()
        if layers.residual and hidden:
            self.append(layers.linear(in_features, in_features := hidden[0]))
            self.extend(Residual(in_features, width, layers) for width in hidden[1:])
            self.extend([*layers.norm(in_features), layers.nonlinearity()])
        else:
            for width in hidden:
                self.append(layers.linear(in_features, in_features := width))
                self.extend([*layers.norm(width), layers.nonlinearity()])
        self.out_features = in_features
        # Optimisers keep these at unit length. Both kinds of layer have their inputs on axis 1.
        dense = [x for x in self.modules() if isinstance(x, nn.Linear | BatchedLinear)]
        self.unit_weights = [layer.weight for layer in dense if layers.unit_weights]
        for weight in self.unit_weights:
            weight.data = normalize(weight.data, dim=1)


class Residual(nn.Sequential):
    """Adds what two dense layers make of its input to that input (Lee et al. 2025, SimBa)."""

    def __init__(self, features: int, inner: int, layers: Layers) -> None:
        widen, narrow = layers.linear(features, inner), layers.linear(inner, features)
        super().__init__(*layers.norm(features), widen, layers.nonlinearity(), narrow)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = super().forward(x)  # type: ignore[no-untyped-call]
        return x + change


class BatchedLinear(nn.Module):
    """Several `nn.Linear` layers as one: [(copies,) batch, in] to [copies, batch, out].

    An input with fewer copies than there are layers goes through the first of them.
    """

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.stack([x.get_parameter("weight").T for x in layers]))
        self.bias = nn.Parameter(torch.stack([x.get_parameter("bias")[None] for x in layers]))

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if x.dim() == 3 and len(x) < len(weight):
            return torch.baddbmm(bias[: len(x)], x, weight[: len(x)])
        return torch.baddbmm(bias, x.expand(len(weight), -1, -1), weight)

    def extra_repr(self) -> str:
        return "copies={}, in_features={}, out_features={}".format(*self.weight.shape)


class Stacked(nn.ModuleList):
    """What `BatchedLinear` does, for layers of any class, one copy at a time."""

    def forward(self, x: Tensor) -> Tensor:
        inputs = x if x.dim() == 3 else x.expand(len(self), -1, -1)
        return torch.stack([layer(own) for layer, own in zip(self, inputs, strict=False)])
