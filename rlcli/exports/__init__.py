"""Writing a policy as one ONNX file, once onnxruntime has been seen to act as the policy does."""

from pathlib import Path
from typing import Any

import torch

from rlcli.engine.device import computing
from rlcli.errors import RunError, import_extra
from rlcli.exports.check import compare
from rlcli.exports.graph import PolicyGraph, to_onnx
from rlcli.run.load import load_agent
from rlcli.settings import NonNegativeInt, Section
from rlcli.store.manager import find_checkpoint
from rlcli.store.outputs import home_of, output_path, write_output


class ExportOptions(Section):
    out: str | None = None
    checkpoint: str | NonNegativeInt = "latest"
    trust: bool = False


def export(path: Path, options: ExportOptions) -> dict[str, Any]:
    """Return the file's path, its inputs and outputs, and what the check found."""
    checkpoint = find_checkpoint(path, options.checkpoint, options.trust)
    out = output_path(options.out or home_of(checkpoint.path) / "policy.onnx", ".onnx")
    for module in "onnx", "onnxscript":
        import_extra(module, "onnx", "Exporting")
    runtime = import_extra("onnxruntime", "onnx", "Exporting")
    agent, stored = load_agent(checkpoint, options.trust), checkpoint.policy
    about = {"algo": stored["config"]["algo"]["name"], "env": stored["config"]["env"]["id"]}
    about |= {"step": stored["step"]}
    with computing(torch.device("cpu"), threads=1):
        model = to_onnx(PolicyGraph(agent), about)
        try:
            session = runtime.InferenceSession(model, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower base
            raise RunError(f"onnxruntime cannot open the exported graph: {error}") from error
        agreement = compare(session, agent)
    write_output(out, model)
    return {
        "path": str(out),
        "bytes": len(model),
        "checkpoint": str(checkpoint.path),
        "inputs": _signature(session.get_inputs()),
        "outputs": _signature(session.get_outputs()),
        **agreement._asdict(),
    }


def _signature(values: list[Any]) -> list[dict[str, Any]]:
    numpy_names = {"float": "float32", "double": "float64"}
    kinds = [value.type.removeprefix("tensor(").removesuffix(")") for value in values]
    return [
        {"name": value.name, "dtype": numpy_names.get(kind, kind), "shape": value.shape}
        for value, kind in zip(values, kinds, strict=True)
    ]
