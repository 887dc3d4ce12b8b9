"""Image encoders. Both take [batch, channels, height, width] of any size."""

import torch
from torch import Tensor, nn

from rlcli.nets.layers import Layers
from rlcli.settings import Count, Widths


class _ConvNet(nn.Sequential):
    """Convolutions, then one dense layer over all of their output."""

    def __init__(
        self, body: list[nn.Module], input_shape: tuple[int, ...], features: int, layers: Layers
    ) -> None:
        super().__init__(*body, _FlattenChannelsLast())
        with torch.no_grad():
            flat = self(torch.zeros(1, *input_shape)).shape[1]
        self.extend([nn.Linear(flat, features), nn.ReLU()])
        layers.initialize(self)


class _FlattenChannelsLast(nn.Module):
    """Convolutions run fastest with channels last in memory; in that order, flattening is free."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class NatureCNN(_ConvNet):
    """The DQN network (Mnih et al. 2015). Images too small for its strides get gentler ones."""

    def __init__(
        self, input_shape: tuple[int, ...], features: Count = 512, layers: Layers = Layers()
    ) -> None:
        channels, side = input_shape[0], min(input_shape[1:])
        # Rows of (channels, kernel, stride, padding).
        if side >= 36:
            plan = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]
        elif side >= 14:
            plan = [(16, 4, 2, 0), (32, 4, 2, 0)]
        else:
            plan = [(16, 3, 1, 1), (32, 3, 2, 1)]
        body: list[nn.Module] = []
        for width, kernel, stride, padding in plan:
            body += [nn.Conv2d(channels, width, kernel, stride, padding), nn.ReLU(inplace=True)]
            channels = width
        super().__init__(body, input_shape, features, layers)


class ImpalaCNN(_ConvNet):
    """The residual network of IMPALA (Espeholt et al. 2018). Each stage halves the image."""

    def __init__(
        self,
        input_shape: tuple[int, ...],
        features: Count = 256,
        stages: Widths = (16, 32, 32),
        layers: Layers = Layers(),
    ) -> None:
        body: list[nn.Module] = []
        for channels, width in zip((input_shape[0], *stages), stages, strict=False):
            body += [nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
            body += [_Residual(width), _Residual(width)]
        super().__init__([*body, nn.ReLU()], input_shape, features, layers)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(x.relu()).relu())
        return x + change
