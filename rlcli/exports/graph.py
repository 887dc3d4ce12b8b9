"""A policy's deterministic step as a stateless function, and that function as ONNX."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlcli.algos import Agent
from rlcli.algos.agent import Tensors
from rlcli.errors import RunError, UsageError
from rlcli.spaces import MASK

_OPSET = 18
STATE, NEXT_STATE = "state.", "next_state."
_STARTED = "started"
_MAX_BYTES = 2_000_000_000  # one protobuf message holds under 2 GiB


class PolicyGraph(nn.Module):
    """A policy whose recurrent state and stacked frames are inputs and outputs, zero at a reset.

    Inputs: the observation's parts, any mask, the state. Outputs: the action's parts, the state.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent, self.spaces = agent, agent.blueprint.spaces.for_acting
        self.examples = {k: torch.from_numpy(v) for k, v in self.spaces.frames(2).items()}
        state = self._recurrent_state() | self._earlier_frames()
        self.examples |= {STATE + name: zeros for name, zeros in state.items()}
        self.state_names = list(state)
        self.output_names = [*agent.actions.names, *(NEXT_STATE + name for name in state)]

    def _recurrent_state(self) -> Tensors:
        """The agent's state, less a critic's and what acting leaves alone, such as noise."""
        blank = {name: torch.zeros(2, size) for name, size in self.agent.state_sizes.items()}
        frames = self.agent.blueprint.spaces.frames(2, self.spaces.frame_stack)
        with torch.no_grad():
            _, after = self.agent.act(
                {name: torch.from_numpy(array) for name, array in frames.items()}, blank, True
            )
        return {k: zeros for k, zeros in blank.items() if k != "critic" and after[k] is not zeros}

    def _earlier_frames(self) -> Tensors:
        if self.spaces.frame_stack == 1:
            return {}
        frames = self.spaces.frames(2, self.spaces.frame_stack - 1)
        earlier = {name: torch.from_numpy(array) for name, array in frames.items() if name != MASK}
        return earlier | {_STARTED: torch.zeros(2)}

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        inputs = dict(zip(self.examples, tensors, strict=True))
        state = {name: inputs.pop(STATE + name) for name in self.state_names}
        obs = {name: frame[:, None] for name, frame in inputs.items()}
        if (started := state.get(_STARTED)) is not None:
            for name in (part.name for part in self.spaces.observation_parts):
                obs[name] = _stacked(state[name], obs[name], started)
                state[name] = obs[name][:, 1:]
            state[_STARTED] = torch.ones_like(started)
        rows = tensors[0].shape[0]  # len() would fix the batch size
        for part in self.agent.blueprint.spaces.critic_parts:  # on which no output depends
            obs[part.name] = torch.zeros(rows, self.spaces.frame_stack, *part.shape)
        unused = {name: torch.zeros(rows, size) for name, size in self.agent.state_sizes.items()}
        action, state = self.agent.act(obs, unused | state, True)
        return [*self.agent.actions(action).values(), *(state[name] for name in self.state_names)]


def _stacked(earlier: Tensor, frame: Tensor, started: Tensor) -> Tensor:
    """An episode's first frame fills its whole stack."""
    # onnxruntime's Where lacks booleans and some narrow integers.
    dtype = frame.dtype if frame.dtype in (torch.float32, torch.uint8) else torch.int64
    going = (started > 0).view(-1, *[1] * (frame.dim() - 1))
    earlier = torch.where(going, earlier.to(dtype), frame.to(dtype)).to(frame.dtype)
    return torch.cat([earlier, frame], 1)


def to_onnx(graph: PolicyGraph, about: Mapping[str, Any]) -> bytes:
    """`about` becomes the file's metadata."""
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    batch = torch.export.Dim("batch")
    # The exporter warns about its internals. Its result is checked afterwards.
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                graph.eval(),
                (list(graph.examples.values()),),
                input_names=list(graph.examples),
                output_names=graph.output_names,
                dynamic_shapes=([{0: batch} for _ in graph.examples],),
                opset_version=_OPSET,
                custom_translation_table={torch.ops.aten.squeeze.dim: _squeeze},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RunError(f"This policy cannot be written as ONNX: {reason}") from error
    finally:
        logging.disable(disabled)
    assert program is not None
    model = program.model
    weights = [value.const_value for value in model.graph.initializers.values()]
    if (size := sum(weight.nbytes for weight in weights if weight is not None)) > _MAX_BYTES:
        raise UsageError(f"One ONNX file holds at most 2 GB, and this policy has {size:,} bytes.")
    ClearMetadataAndDocStringPass()(model)  # stack traces, with the paths of this machine
    model.metadata_props.update({key: str(value) for key, value in about.items()})
    return bytes(program.model_proto.SerializeToString())


def _squeeze(x: Any, dim: int) -> Any:
    """torch leaves an axis alone unless its length is 1, where ONNX's Squeeze would fail."""
    from onnxscript import opset18

    if x.shape[dim] != 1:
        return opset18.Identity(x)
    axes: Any = [dim]
    return opset18.Squeeze(x, axes)
