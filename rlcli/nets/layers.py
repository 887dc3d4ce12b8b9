"""Dense layers, alone or as an ensemble that runs in one batched product."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn

from rlcli.errors import UsageError
from rlcli.settings.recipe import locate

Layer = TypeVar("Layer", bound=nn.Module)


def layer_class(name: str, key: str) -> type[nn.Module]:
    """A torch.nn class by its short name ("relu"), or any module class by its import path."""
    found = locate(name, key, within={k: v for k, v in vars(nn).items() if k[0].isupper()})
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise UsageError(f"{key}={name} is not a torch.nn.Module class.")
    return found


@dataclass(frozen=True)
class Layers:
    """The style of a network's dense layers."""

    activation: Callable[[], nn.Module] = nn.ReLU
    dense: Callable[[int, int], nn.Module] = nn.Linear
    layer_norm: bool = False
    init: Literal["torch", "orthogonal"] = "torch"
    gain: float = math.sqrt(2)  # of hidden layers, when orthogonal
    copies: int | None = None  # of an ensemble, whose outputs lead with an axis of this length

    def initialize(self, layer: Layer, gain: float | None = None) -> Layer:
        if self.init == "orthogonal":
            for name, parameter in layer.named_parameters():
                if name.endswith("weight") and parameter.dim() > 1:
                    nn.init.orthogonal_(parameter, self.gain if gain is None else gain)
                elif name.endswith("bias"):
                    nn.init.zeros_(parameter)
        return layer

    def linear(self, inputs: int, outputs: int, gain: float | None = None) -> nn.Module:
        layers = [
            self.initialize(self.dense(inputs, outputs), gain) for _ in range(self.copies or 1)
        ]
        if self.copies is None:
            return layers[0]
        return BatchedLinear(layers) if self.dense is nn.Linear else Stacked(layers)


class MLP(nn.Sequential):
    """Dense layers of the given widths, each followed by the activation."""

    def __init__(self, in_features: int, hidden: Sequence[int], layers: Layers = Layers()) -> None:
        super().__init__()
        for width in hidden:
            self.append(layers.linear(in_features, width))
            if layers.layer_norm:  # with no scale of its own, one norm serves a whole ensemble
                self.append(nn.LayerNorm(width, elementwise_affine=False))
            self.append(layers.activation())
            in_features = width
        self.out_features = in_features


class BatchedLinear(nn.Module):
    """Several `nn.Linear` layers as one: [(copies,) batch, in] to [copies, batch, out]."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.stack([x.get_parameter("weight").T for x in layers]))
        self.bias = nn.Parameter(torch.stack([x.get_parameter("bias")[None] for x in layers]))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.expand(len(self.weight), -1, -1), self.weight)

    def extra_repr(self) -> str:
        return "copies={}, in_features={}, out_features={}".format(*self.weight.shape)


class Stacked(nn.ModuleList):
    """What `BatchedLinear` does, for any dense class, one copy at a time."""

    def forward(self, x: Tensor) -> Tensor:
        inputs = x.expand(len(self), -1, -1)
        return torch.stack([layer(own) for layer, own in zip(self, inputs, strict=True)])
