"""An algorithm's optimiser settings, and the optimiser that they describe."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from torch import nn

from rlcli.engine.knob import Knob, Schedule
from rlcli.engine.optimizer import Optimizer
from rlcli.errors import UsageError
from rlcli.nets.layers import MLP
from rlcli.settings import Fixed, Fraction, FractionBelowOne, Needs, NonNegative, Positive, Section
from rlcli.settings.checking import convert, reject_unknown
from rlcli.settings.recipe import locate, parameters

# The compiled optimisers take these without passing them by torch's own checks.
_OPTION_TYPES: dict[str, Any] = {
    "betas": tuple[FractionBelowOne, FractionBelowOne],
    "alpha": Fraction,
    "momentum": NonNegative,
    "weight_decay": NonNegative,
}
_EPSILON = Needs("an optimiser that has an epsilon", lambda agent: _has_epsilon(agent.settings))


class OptimizerSettings(Section):
    lr: Positive
    lr_schedule: Schedule
    optimizer: Fixed[str]
    optimizer_eps: Annotated[Positive | None, _EPSILON]
    optimizer_options: Fixed[dict[str, Any]]
    max_grad_norm: Positive | None


def build_optimizer(
    networks: Sequence[nn.Module], settings: OptimizerSettings, lr: float, regularized: bool
) -> Optimizer:
    """Unless it is `regularized`, it has neither weight decay nor a gradient clip."""
    kind, options, rate = _kind(settings), _options(settings), Knob(lr, settings.lr_schedule)
    decay = parameters(kind).get("weight_decay")
    if not regularized and decay and (decay.default or decay.name in options):
        options[decay.name] = 0.0
    clip = settings.max_grad_norm if regularized else None
    mlps = [part for part in nn.ModuleList(networks).modules() if isinstance(part, MLP)]
    unit = [weight for mlp in mlps for weight in mlp.unit_weights]
    try:
        return Optimizer(
            *networks, kind=kind, options=options, lr=rate, max_grad_norm=clip, unit_weights=unit
        )
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"algo.optimizer={settings.optimizer} cannot be built with "
            f"algo.optimizer_options={settings.optimizer_options}: {error}"
        ) from None


def _has_epsilon(settings: OptimizerSettings) -> bool:
    eps = parameters(_kind(settings)).get("eps")
    return eps is not None and not isinstance(eps.default, tuple)  # Adafactor's is a pair


def _kind(settings: OptimizerSettings) -> type[torch.optim.Optimizer]:
    kind = locate(settings.optimizer, "algo.optimizer", within=torch.optim)
    if not (isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer)):
        raise UsageError(f"algo.optimizer={settings.optimizer} is not a torch optimiser.")
    if issubclass(kind, torch.optim.LBFGS | torch.optim.SparseAdam):
        raise UsageError(
            f"algo.optimizer={settings.optimizer} cannot step from one dense gradient. "
            "Try adam, adamw, rmsprop or sgd."
        )
    return kind


def _options(settings: OptimizerSettings) -> dict[str, Any]:
    given, prefix = settings.optimizer_options, "algo.optimizer_options."
    reject_unknown(given, parameters(_kind(settings)).keys() - {"params", "lr"}, prefix)
    types = dict(_OPTION_TYPES)
    if _has_epsilon(settings):
        types["eps"] = Positive
        if settings.optimizer_eps is not None:
            given = {"eps": settings.optimizer_eps} | given
    return {k: convert(v, types.get(k, Any), prefix + k) for k, v in given.items()}
