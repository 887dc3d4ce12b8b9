"""The private torch names that rlcli relies on. A torch upgrade touches this and lowerings.py.

Only `Backend.accelerate` and builds import them, so a torch that breaks one costs only speed.
"""

import shlex
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

OnTensors = Callable[[Sequence[Tensor]], object]


class Observer(TorchDispatchMode):
    """While entered, reports each ATen call to `report`, those of backward passes too."""

    def __init__(self, report: Callable[[str, Any, Any, Any], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.report = report

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports dynamo, which takes longer than a short run

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.report(str(func), args, kwargs or {}, result)
        return result


def write_cpp(
    function: OnTensors, inputs: Sequence[tuple[int, torch.dtype]], threads: int
) -> tuple[str, str]:
    """AOTInductor's wrapper and kernels for `function` of flat tensors (lengths and dtypes)."""
    from unittest.mock import patch

    from torch._inductor import aot_compile
    from torch._inductor.codecache import AotCodeCompiler
    from torch._subclasses.fake_tensor import FakeTensorMode

    torch.set_num_threads(threads)  # the run's, whatever this machine has
    options = {
        "cpp.threads": threads,
        # The rest only shorten the build.
        "pattern_matcher": False,
        "cpp.vec_isa_ok": True,
    }
    with FakeTensorMode():
        example = tuple(torch.empty(length, dtype=dtype) for length, dtype in inputs)
        graph = _graph(function, example)
    with patch.object(AotCodeCompiler, "compile", return_value="") as compile_code:
        aot_compile(graph, example, options=_with_common(options))
    _, wrapper, kernels, *_ = compile_code.call_args.args
    return wrapper, kernels


def compile_command(source: str) -> tuple[list[str], str]:
    """What makes a shared library of Inductor's code, or precompiles a header; and its output."""
    from torch._inductor import config
    from torch._inductor.cpp_builder import CppBuilder, CppTorchDeviceOptions
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    quick = {"cpp.vec_isa_ok": True, "aot_inductor.enable_line_tables": False}
    with config.patch(_with_common(quick)):
        options = CppTorchDeviceOptions(
            pick_vec_isa(), device_type="cpu", aot_mode=True, precompiling=source.endswith(".h")
        )
        builder = CppBuilder(source, source, options, ".")
        return shlex.split(builder.get_command_line()), builder.get_target_file_path()


def fuse(function: OnTensors, inputs: Sequence[Tensor]) -> Callable[[], object]:
    """`function` of `inputs` as fused kernels for their device. Torch caches these itself."""
    from torch._inductor import compile as compile_graph

    options = _with_common({"deterministic": True})  # or timings would pick how sums are ordered
    previous = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")  # or pooling's gradient would use atomic adds
    try:
        with torch.no_grad():
            return partial(compile_graph(_graph(function, inputs), list(inputs), options), *inputs)
    finally:
        torch.set_deterministic_debug_mode(previous)


def _graph(function: OnTensors, example: Sequence[Tensor]) -> torch.fx.GraphModule:
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(lambda *tensors: function(tensors) or (), tracing_mode="fake")(*example)


def _with_common(options: dict[str, Any]) -> dict[str, Any]:
    """`options` and those of every build, less any that this version of torch lacks."""
    from torch._inductor import config

    common = {
        # Draw from torch's generator, in the eager order, so that both steps see the same noise.
        "fallback_random": True,
        "reorder_for_locality": False,
        "reorder_for_peak_memory": False,
        "size_asserts": False,
    }
    known = config.get_config_copy()
    return {name: value for name, value in (common | options).items() if name in known}
