"""Reading checkpoints of format 1 into today's agents. docs/checkpoints.md lists what differs."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rlcli.algos import SAC, TD3, Agent
from rlcli.store.checkpoint import Checkpoint

_WIDE = 256  # from this width on, format 1 gave each critic a head of its own
_RULE = "_optimizer.rule."


def weights(checkpoint: Checkpoint, agent: Agent) -> dict[str, Tensor]:
    stored: dict[str, Tensor] = checkpoint.policy["weights"]
    if checkpoint.format > 1 or not isinstance(agent, SAC | TD3):
        return stored
    return _with_ensemble(stored, "critics.", agent)


def training(checkpoint: Checkpoint, agent: Agent) -> dict[str, Any]:
    stored = checkpoint.training
    if checkpoint.format > 1:
        return stored
    state, arrays = stored["agent"], stored["collector"]["arrays"]
    if isinstance(agent, SAC | TD3):
        state = _with_ensemble(state, "target_critics.network.", agent)
        state |= _critic_optimizer(state, checkpoint.policy["weights"], agent)
    if isinstance(agent, SAC) and agent.settings.learn_temperature:
        state |= _temperature_optimizer(state, len(agent.actor_optimizer.weights.members))
    carried = {"noise" if name == "dice" else name: x for name, x in arrays["state"].items()}
    collector = stored["collector"] | {"arrays": arrays | {"state": carried}, "generators": {}}
    progress = stored["progress"] | {"scored_at": stored["progress"]["evaluated_at"]}
    return stored | {"agent": state, "collector": collector, "callbacks": {}, "progress": progress}


def _is_wide(agent: SAC | TD3) -> bool:
    return max(agent.settings.widths("critic"), default=0) >= _WIDE


def _origins(agent: SAC | TD3, stored: Sequence[str]) -> dict[str, list[str]]:
    """For each key of the critics, those of format 1 that it is made of: one, or one a critic."""
    heads = ["head", *(f"other_heads.{n}" for n in range(agent.settings.critics - 1))]
    origins, is_wide = {}, _is_wide(agent)
    for key in agent.critics.state_dict():
        origins[key] = [key]
        if stacked := re.fullmatch(r"head\.(hidden\.\d+|output)\.(\d+)\.(.+)", key):
            layer, critic, rest = stacked.groups()
            if is_wide or key not in stored:  # narrow critics shared their activations' weights
                origins[key] = [f"{heads[int(critic) * is_wide]}.{layer}.{rest}"]
        elif is_wide and key.startswith("head."):
            origins[key] = [key.replace("head", head, 1) for head in heads]
    return origins


def _joined(parts: list[Tensor], like: Tensor) -> Tensor:
    """As `BatchedLinear` holds the weights or biases of several layers."""
    if not isinstance(like, Tensor) or parts[0].dim() in (0, like.dim()):
        return parts[0]
    return torch.stack([part.T if part.dim() == 2 else part[None] for part in parts])


def _with_ensemble(state: dict[str, Any], prefix: str, agent: SAC | TD3) -> dict[str, Any]:
    old = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
    origins, own = _origins(agent, list(old)), agent.critics.state_dict()
    if {name for names in origins.values() for name in names} != old.keys():
        return state  # other networks, which loading will refuse by name
    others = {key: value for key, value in state.items() if not key.startswith(prefix)}
    return others | {prefix + k: _joined([old[n] for n in origins[k]], own[k]) for k in origins}


def _critic_optimizer(
    state: dict[str, Any], stored: dict[str, Tensor], agent: SAC | TD3
) -> dict[str, Any]:
    """Its state follows the order of the parameters, which went critic by critic."""
    old = {k.removeprefix("critics."): v for k, v in stored.items() if k.startswith("critics.")}
    origins = _origins(agent, list(old))
    if all(names == [key] for key, names in origins.items()) and not _is_wide(agent):
        return {}
    trained = {key: p for key, p in agent.critics.named_parameters() if p.requires_grad}
    names = [name for name in old if any(name in origins[key] for key in trained)]

    def regrouped(parts: Sequence[Tensor]) -> list[Tensor]:
        by_name = dict(zip(names, parts, strict=True))
        return [_joined([by_name[name] for name in origins[k]], p) for k, p in trained.items()]

    changed: dict[str, Any] = {}
    for key, value in state.items():
        if key == f"critic{_RULE}_extra_state":  # of a torch.optim class, by parameter
            each = list(value["state"].values())
            # Adafactor's differs by shape, and starts afresh.
            fields = list(each[0]) if len({*map(frozenset, each)}) == 1 else []
            rows = zip(*(regrouped([own[name] for own in each]) for name in fields), strict=True)
            entries = [dict(zip(fields, map(torch.clone, row), strict=True)) for row in rows]
            changed[key] = value | {"state": dict(enumerate(entries))}
        elif key.startswith(f"critic{_RULE}") and value.dim():  # one flat vector
            parts = value.split([old[name].numel() for name in names])
            shaped = [part.view_as(old[name]) for name, part in zip(names, parts, strict=True)]
            changed[key] = torch.cat([part.flatten() for part in regrouped(shaped)])
    return changed


def _temperature_optimizer(state: dict[str, Any], actor_parameters: int) -> dict[str, Any]:
    """The temperature was the last parameter of the actor's optimiser."""
    changed: dict[str, Any] = {}
    for key, value in state.items():
        if key.startswith(f"actor{_RULE}"):
            own_key = key.replace("actor", "temperature", 1)
            if isinstance(value, dict):
                each = list(value["state"].values())
                parts = each[:actor_parameters], each[actor_parameters:]
                changed[key], changed[own_key] = ({"state": dict(enumerate(p))} for p in parts)
            else:
                changed[key], changed[own_key] = (
                    (value[:-1], value[-1:]) if value.dim() else (value, value)
                )
    return changed
