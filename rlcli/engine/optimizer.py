"""Gradient steps and target updates, as tensor arithmetic on one flat vector per network.

A flat vector turns a step over any number of layers into a handful of calls when run eagerly,
and into one loop when compiled.
"""

import inspect
from collections.abc import Callable, Iterable
from copy import deepcopy
from itertools import chain
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from rlcli.engine.knob import Knob

Network = TypeVar("Network", bound=nn.Module)


class FlatWeights(nn.Module):
    """Lays parameters end to end in `vector`; they stay usable, as views of it."""

    vector: Tensor

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        super().__init__()
        self.members = list(parameters)
        vector = nn.utils.parameters_to_vector(self.members).detach()
        self.register_buffer("vector", vector, persistent=False)
        nn.utils.vector_to_parameters(self.vector, self.members)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        nn.utils.vector_to_parameters(self.vector, self.members)  # `.to(device)` unties the views
        return self


class Target(nn.Module, Generic[Network]):
    """A frozen copy of a network that trails an optimiser's weights."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network: Network = deepcopy(network)
        self.weights = FlatWeights(_trainable(self.network))
        self.network.requires_grad_(False)
        self._online = (network,)  # in a tuple, so that it is not saved twice
        saved = network.state_dict()
        self._statistics = [name for name, _ in network.named_buffers() if name in saved]

    def reset(self) -> None:
        self.network.load_state_dict(self._online[0].state_dict())

    @torch.no_grad()
    def follow(self, optimizer: "Optimizer", rate: Tensor) -> None:
        self.weights.vector.lerp_(optimizer.weights.vector, rate)
        for name in self._statistics:
            self.network.get_buffer(name).copy_(self._online[0].get_buffer(name))


def _trainable(*networks: nn.Module) -> list[nn.Parameter]:
    return [p for network in networks for p in network.parameters() if p.requires_grad]


class Optimizer(nn.Module):
    """Minimises losses over `networks` by the rule of a `torch.optim` class."""

    def __init__(
        self,
        *networks: nn.Module,
        kind: type[torch.optim.Optimizer],
        options: dict[str, Any],
        lr: Knob,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__()
        self.weights = FlatWeights(_trainable(*networks))
        self.lr = lr
        self.max_grad_norm = None if max_grad_norm is None else Knob(max_grad_norm)
        rule = _RULES.get(kind)
        if rule and options.keys() <= set(rule.takes):
            defaults = inspect.signature(kind).parameters
            settings = {name: options.get(name, defaults[name].default) for name in rule.takes}
            self.rule: nn.Module = rule(self.weights.vector, **settings)
        else:
            self.rule = TorchRule(kind(self.weights.members, lr=lr.current, **options))  # type: ignore[call-arg]

    def minimize(self, loss: Tensor, *others: "Optimizer") -> None:
        """One backward pass serves the `others` too. Each clips and steps on its own."""
        groups = {optimizer: optimizer.weights.members for optimizer in (self, *others)}
        weights = [*chain(*groups.values())]
        gradients = iter(torch.autograd.grad(loss, weights, materialize_grads=True))
        with torch.no_grad():
            for optimizer, members in groups.items():
                optimizer._step(torch.cat([next(gradients).reshape(-1) for _ in members]))

    def _step(self, gradient: Tensor) -> None:
        if self.max_grad_norm is not None:
            gradient *= (self.max_grad_norm.value / (gradient.norm() + 1e-6)).clamp(max=1)
        self.rule(self.weights.vector, gradient, self.lr.value)


class _Adam(nn.Module):
    takes = ("betas", "eps", "weight_decay")
    decoupled = False

    def __init__(
        self, weights: Tensor, betas: list[float], eps: float, weight_decay: float
    ) -> None:
        super().__init__()
        self.betas, self.eps, self.weight_decay = betas, eps, weight_decay
        self.mean = nn.Buffer(torch.zeros_like(weights))
        self.square = nn.Buffer(torch.zeros_like(weights))
        # 1 - beta ** steps, kept by recurrence: a power would be redone for each weight.
        self.mean_bias = nn.Buffer(torch.zeros(()))
        self.square_bias = nn.Buffer(torch.zeros(()))

    def forward(self, weights: Tensor, gradient: Tensor, lr: Tensor) -> None:
        if self.weight_decay and self.decoupled:
            weights.mul_(1 - lr * self.weight_decay)
        elif self.weight_decay:
            gradient = gradient.add(weights, alpha=self.weight_decay)
        beta1, beta2 = self.betas
        self.mean.lerp_(gradient, 1 - beta1)
        self.square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        self.mean_bias.mul_(beta1).add_(1 - beta1)
        self.square_bias.mul_(beta2).add_(1 - beta2)
        spread = (self.square / self.square_bias).sqrt_().add_(self.eps)
        weights.addcdiv_(self.mean * (lr / self.mean_bias), spread, value=-1)


class _AdamW(_Adam):
    decoupled = True


class _RMSprop(nn.Module):
    takes = ("alpha", "eps")

    def __init__(self, weights: Tensor, alpha: float, eps: float) -> None:
        super().__init__()
        self.alpha, self.eps = alpha, eps
        self.square = nn.Buffer(torch.zeros_like(weights))

    def forward(self, weights: Tensor, gradient: Tensor, lr: Tensor) -> None:
        self.square.mul_(self.alpha).addcmul_(gradient, gradient, value=1 - self.alpha)
        weights.addcdiv_(gradient * lr, self.square.sqrt().add_(self.eps), value=-1)


class _SGD(nn.Module):
    takes = ("momentum", "weight_decay")

    def __init__(self, weights: Tensor, momentum: float, weight_decay: float) -> None:
        super().__init__()
        self.momentum, self.weight_decay = momentum, weight_decay
        self.velocity = nn.Buffer(torch.zeros_like(weights))

    def forward(self, weights: Tensor, gradient: Tensor, lr: Tensor) -> None:
        self.velocity.mul_(self.momentum).add_(gradient.add(weights, alpha=self.weight_decay))
        weights.sub_(lr * self.velocity)


class TorchRule(nn.Module):
    """Any other `torch.optim` optimiser. It keeps state in Python, so it runs eagerly."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        super().__init__()
        self.optimizer = optimizer

    def forward(self, weights: Tensor, gradient: Tensor, lr: Tensor) -> None:
        (group,) = self.optimizer.param_groups
        group["lr"] = float(lr)
        parts = torch.split(gradient, [parameter.numel() for parameter in group["params"]])
        for parameter, part in zip(group["params"], parts, strict=True):
            parameter.grad = part.view_as(parameter)
        self.optimizer.step()

    def get_extra_state(self) -> Any:
        return self.optimizer.state_dict()

    def set_extra_state(self, state: Any) -> None:
        # Its options come from the config, which a resumed run may have changed.
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["state"]})


_RULES: dict[type, type[_Adam | _RMSprop | _SGD]] = {
    torch.optim.Adam: _Adam,
    torch.optim.AdamW: _AdamW,
    torch.optim.RMSprop: _RMSprop,
    torch.optim.SGD: _SGD,
}
