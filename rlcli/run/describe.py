"""An agent's networks as a table of layers, shapes and parameter counts."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from rlcli.algos import Agent
from rlcli.engine.weights import networks
from rlcli.errors import UsageError
from rlcli.formatting import lined_up
from rlcli.history import History
from rlcli.nets.cost import weight_count
from rlcli.nets.recurrent import Recurrent


def describe(agent: Agent) -> str:
    spaces, shapes = agent.blueprint.spaces, _output_shapes(agent)
    lines = [type(agent).__name__]
    for part in spaces.observation_parts:
        note = "" if (layout := spaces.layout(part)) == "flat" else f", an image, {layout}"
        lines.append(f"{part.name}: {part.space}{note}")
    lines += [f"{part.name}: {part.space}" for part in spaces.action_parts]
    for name, network in networks(agent).items():
        rows = [("layer", "kind", "output", "weights", "parameters")]
        for path, layer in network.named_modules():
            own = list(layer.parameters(recurse=False))
            is_container = any(layer.children()) or isinstance(layer, nn.Sequential)
            if own or (layer in shapes and not is_container):
                weights = " ".join(str(list(parameter.shape)) for parameter in own)
                count = f"{sum(p.numel() for p in own):,}" if own else ""
                output = shapes.get(layer, "")
                rows.append((path or name, type(layer).__name__, output, weights, count))
        lines += ["", f"{name}: {weight_count(network):,} parameters"]
        lines += [f"  {line}" for line in lined_up(rows)]
    return "\n".join([*lines, "", f"total: {weight_count(agent):,} trainable parameters"])


def _output_shapes(agent: Agent) -> dict[nn.Module, str]:
    """What each layer gives for a batch of one."""
    shapes: dict[nn.Module, str] = {
        dense: str([1, dense.out_features])
        for layer in agent.modules()
        if isinstance(layer, Recurrent)  # which uses these weights without calling their layers
        for dense in (layer.from_input, layer.from_state)
    }

    def note(layer: nn.Module, inputs: Any, output: Any) -> None:
        first = output[0] if isinstance(output, tuple) else output
        if isinstance(first, Tensor):
            shapes[layer] = str(list(first.shape))

    blank = History(agent.blueprint.spaces, agent.state_sizes, count=1)
    obs, state = ({k: torch.from_numpy(v) for k, v in x.items()} for x in (blank.obs, blank.state))
    with torch.no_grad(), nn.modules.module.register_module_forward_hook(note):
        agent.act(obs, state, deterministic=True)
        with suppress(UsageError):  # it has no critic
            agent.value(obs, state)
    return shapes
