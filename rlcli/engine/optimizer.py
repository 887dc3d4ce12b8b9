"""Gradient steps and target updates, as tensor arithmetic on one flat vector per network.

A flat vector turns a step over any number of layers into a handful of calls when run eagerly,
and into one loop when compiled.
"""

import inspect
from collections.abc import Callable, Iterable
from copy import deepcopy
from itertools import zip_longest
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from rlcli.engine.knob import Knob


class FlatWeights(nn.Module):
    """Lays the trainable parameters of `networks` end to end in `vector`, as views of it.

    A parameter can be a view of only one vector. Any other that holds it copies it in and out.
    """

    def __init__(self, *networks: nn.Module) -> None:
        super().__init__()
        self.members = _trainable(*networks)
        self.tie()

    def tie(self) -> None:
        self.vector = self.copy()
        nn.utils.vector_to_parameters(self.vector, self.members)

    def holds(self, parameters: list[nn.Parameter]) -> bool:
        """Whether `vector` is the memory of exactly these parameters, in this order."""
        storage = self.vector.untyped_storage()
        pairs = zip_longest(self.members, parameters)
        return all(p is q and p.untyped_storage() is storage for p, q in pairs)

    def copy(self) -> Tensor:
        return parameters_to_vector(self.members).detach()

    def split(self, vector: Tensor) -> list[Tensor]:
        """The slice of `vector` for each parameter, in its shape."""
        parts = torch.split(vector, [p.numel() for p in self.members])
        return [part.view_as(p) for p, part in zip(self.members, parts, strict=True)]

    def update(self, change: Callable[[Tensor], object]) -> None:
        """Apply `change`, which works in place, to the parameters as one vector."""
        if self.holds(self.members):
            change(self.vector)
        else:
            change(vector := parameters_to_vector(self.members))
            for parameter, part in zip(self.members, self.split(vector), strict=True):
                parameter.copy_(part)


class Target[Network: nn.Module](nn.Module):
    """A frozen copy of a network that trails its weights. It stays in evaluation mode."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network: Network = deepcopy(network)
        self.weights, self._followed = FlatWeights(self.network), _trainable(network)
        self.network.requires_grad_(False).eval()
        self._online = (network,)  # in a tuple, so that it is not saved twice
        saved = network.state_dict()
        self._statistics = [name for name, _ in network.named_buffers() if name in saved]

    def train(self, mode: bool = True) -> Self:
        return self

    def reset(self) -> None:
        self.network.load_state_dict(self._online[0].state_dict())

    @torch.no_grad()
    def follow(self, optimizer: "Optimizer", rate: Tensor) -> None:
        """Move by `rate` towards the network, which is all or part of what `optimizer` trains."""
        flat, followed = optimizer.weights, self._followed
        online = flat.vector if flat.holds(followed) else parameters_to_vector(followed)
        self.weights.update(lambda vector: vector.lerp_(online, rate))
        for name in self._statistics:
            self.network.get_buffer(name).copy_(self._online[0].get_buffer(name))


def _trainable(*networks: nn.Module) -> list[nn.Parameter]:
    """Each parameter once, even if the networks share it."""
    return [p for p in nn.ModuleList(networks).parameters() if p.requires_grad]


class Optimizer(nn.Module):
    """Minimises losses over `networks` by the rule of a `torch.optim` class.

    After each step, the `unit_weights` go back to length 1 along axis 1. Weights before a norm
    would otherwise grow, and each step would turn them less (Lyle et al. 2024).
    """

    def __init__(
        self,
        *networks: nn.Module,
        kind: type[torch.optim.Optimizer],
        options: dict[str, Any],
        lr: Knob,
        max_grad_norm: float | None = None,
        unit_weights: Iterable[Tensor] = (),
    ) -> None:
        super().__init__()
        self.weights = FlatWeights(*networks)
        self.lr, self._unit_weights = lr, set(unit_weights)
        self.max_grad_norm = None if max_grad_norm is None else Knob(max_grad_norm)
        rule = _RULES.get(kind)
        if rule and options.keys() <= set(rule.takes):
            defaults = inspect.signature(kind).parameters
            settings = {name: options.get(name, defaults[name].default) for name in rule.takes}
            self.rule: nn.Module = rule(self.weights.vector, **settings)
        else:
            self.rule = TorchRule(kind(self.weights.members, lr=lr.current, **options))  # type: ignore[call-arg]

    def another(self) -> "Optimizer":
        """An Adam on the same weights, with moments and a rate of its own."""
        members, unit = nn.ParameterList(self.weights.members), self._unit_weights
        other = Optimizer(members, kind=torch.optim.Adam, options={}, lr=Knob(0), unit_weights=unit)
        other.weights = self.weights
        self.weights.tie()
        return other

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`."""
        gradients = torch.autograd.grad(loss, self.weights.members, materialize_grads=True)
        with torch.no_grad():
            gradient = torch.cat([part.reshape(-1) for part in gradients])
            if self.max_grad_norm is not None:
                gradient *= (self.max_grad_norm.value / (gradient.norm() + 1e-6)).clamp(max=1)
            self.weights.update(lambda vector: self.rule(vector, gradient, self.lr.value))
            if self._unit_weights:
                self.weights.update(self._renormalize)

    def _renormalize(self, vector: Tensor) -> None:
        # All at once: a write to each weight's slice would compile to a pass over the whole vector.
        pairs = zip(self.weights.members, self.weights.split(vector), strict=True)
        parts = [_unit(part) if member in self._unit_weights else part for member, part in pairs]
        vector.copy_(torch.cat([part.flatten() for part in parts]))

    def state_slices(self) -> list[Tensor]:
        """Each parameter's slice of each state vector, such as Adam's moments."""
        return [part for x in self.rule.buffers() if x.dim() for part in self.weights.split(x)]


def _unit(weight: Tensor) -> Tensor:
    return weight * (weight.square().sum(1, keepdim=True) + 1e-12).rsqrt()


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
        denominator = (self.square / self.square_bias).sqrt_().add_(self.eps)
        weights.addcdiv_(self.mean * (lr / self.mean_bias), denominator, value=-1)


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
        weights.copy_(parameters_to_vector(group["params"]))  # in case it is a copy of them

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
