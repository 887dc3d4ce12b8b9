"""From the optimiser that the settings name, checked, to one that steps can use."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from rlcli.algos.settings import AgentSettings
from rlcli.engine.knob import Knob
from rlcli.engine.optimizer import Optimizer
from rlcli.errors import UsageError
from rlcli.settings import (
    Fraction,
    FractionBelowOne,
    NonNegative,
    Positive,
)
from rlcli.settings.checking import convert, reject_unknown
from rlcli.settings.recipe import locate, parameters

# The compiled optimisers take these without passing them by torch's own checks.
_OPTION_TYPES: dict[str, Any] = {
    "betas": tuple[FractionBelowOne, FractionBelowOne],
    "alpha": Fraction,
    "momentum": NonNegative,
    "weight_decay": NonNegative,
}


def build_optimizer(networks: Sequence[nn.Module], settings: AgentSettings, lr: float) -> Optimizer:
    kind, options, rate = _kind(settings), _options(settings), Knob(lr, settings.lr_schedule)
    try:
        return Optimizer(
            *networks, kind=kind, options=options, lr=rate, max_grad_norm=settings.max_grad_norm
        )
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"algo.optimizer={settings.optimizer} cannot be built with "
            f"algo.optimizer_options={settings.optimizer_options}: {error}"
        ) from None


def has_epsilon(settings: AgentSettings) -> bool:
    eps = parameters(_kind(settings)).get("eps")
    return eps is not None and not isinstance(eps.default, tuple)  # Adafactor's is a pair


def _kind(settings: AgentSettings) -> type[torch.optim.Optimizer]:
    known = {name: member for name, member in vars(torch.optim).items() if name[0].isupper()}
    kind = locate(settings.optimizer, "algo.optimizer", known)
    if not (isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer)):
        raise UsageError(f"algo.optimizer={settings.optimizer} is not a torch optimiser.")
    if issubclass(kind, torch.optim.LBFGS | torch.optim.SparseAdam):
        raise UsageError(
            f"algo.optimizer={settings.optimizer} cannot step from one dense gradient. "
            "Try adam, adamw, rmsprop or sgd."
        )
    return kind


def _options(settings: AgentSettings) -> dict[str, Any]:
    given, prefix = settings.optimizer_options, "algo.optimizer_options."
    reject_unknown(given, parameters(_kind(settings)).keys() - {"params", "lr"}, prefix)
    types = dict(_OPTION_TYPES)
    if has_epsilon(settings):
        types["eps"] = Positive
        if settings.optimizer_eps is not None:
            given = {"eps": settings.optimizer_eps} | given
    return {k: convert(v, types.get(k, Any), prefix + k) for k, v in given.items()}
