"""An agent's networks as a table of layers, shapes and parameter counts."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from rlcli.algos import Agent
from rlcli.engine.knob import Knob
from rlcli.engine.weights import networks
from rlcli.errors import UsageError
from rlcli.formatting import lined_up
from rlcli.nets.cost import weight_count
from rlcli.nets.recurrent import Recurrent


def describe(agent: Agent) -> str:
    spaces, shapes = agent.blueprint.spaces, _output_shapes(agent)
    lines = [type(agent).__name__]
    for part in spaces.observation_parts:
        layout = spaces.layout(part)
        lines.append(
            f"{part.name}: {part.space}" + ("" if layout == "flat" else f", an image, {layout}")
        )
    lines += [f"{part.name}: {part.space}" for part in spaces.action_parts]
    for name, network in networks(agent).items():
        rows = [("layer", "kind", "output", "weights", "parameters")]
        for path, layer in network.named_modules():
            own = list(layer.parameters(recurse=False))
            is_leaf = (
                not any(layer.children())
                and layer in shapes
                and not isinstance(layer, Knob | nn.Sequential)
            )
            if own or is_leaf:
                weights = " ".join(str(list(parameter.shape)) for parameter in own)
                count = f"{sum(p.numel() for p in own):,}" if own else ""
                rows.append(
                    (path or name, type(layer).__name__, shapes.get(layer, ""), weights, count)
                )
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

    spaces = agent.blueprint.spaces
    obs = {
        name: torch.from_numpy(array)
        for name, array in spaces.frames(1, spaces.frame_stack).items()
    }
    state = {name: torch.zeros(1, size) for name, size in agent.state_sizes.items()}
    with torch.no_grad(), nn.modules.module.register_module_forward_hook(note):
        agent.act(obs, state, deterministic=True)
        with suppress(UsageError):  # it has no critic
            agent.value(obs, state)
    return shapes
