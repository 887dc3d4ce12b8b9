"""The private torch names that rlcli relies on. A torch upgrade touches this and lowerings.py."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = ["Observer", "tree_leaves", "tree_map_only"]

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


def operator_named(name: str) -> Callable[..., Any]:
    """The operator behind a name that `Observer` reported, such as "aten.mm.default"."""
    found: Callable[..., Any] = operator.attrgetter(name)(torch.ops)
    return found


def linked_libraries() -> ctypes.CDLL:
    """The C functions that torch is linked to, among them its own copy of OpenMP."""
    return ctypes.CDLL(torch._C.__file__)


def storage_id(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def onednn_linear(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T` through oneDNN."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")
    return product


def import_compiler() -> None:
    """Load the compiler and adapt it, for good: call this only in a process that just builds."""
    from torch._inductor import compile_fx  # noqa: F401

    _skip_chores()
    _overlap_compilers()


def _skip_chores() -> None:
    """Two chores add seconds to each build: trial builds for bfloat16 and integer instructions,
    which steps do not use, and code to check input shapes, which the cache key has settled."""
    from unittest.mock import patch

    from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu
    from torch._inductor.cpu_vec_isa import VecISA
    from torch._inductor.virtualized import V

    write_checks = CppWrapperCpu.generate_input_output_runtime_checks

    def write_no_checks(wrapper: Any) -> None:
        with patch.object(V.graph, "graph_inputs", {}):
            write_checks(wrapper)  # type: ignore[no-untyped-call]

    patch.object(VecISA, "check_build", return_value=False).start()
    patch.object(CppWrapperCpu, write_checks.__name__, write_no_checks).start()


def _overlap_compilers() -> None:
    """A build has two C++ files, the wrapper and the kernels. Compile them side by side."""
    from concurrent.futures import Future, ThreadPoolExecutor
    from unittest.mock import patch

    from torch._inductor.cpp_builder import CppBuilder

    build = CppBuilder.build
    under_way: list[Future[None]] = []

    def build_ahead(builder: CppBuilder) -> None:
        if builder.get_target_file_path().endswith((".wrapper.o", ".kernel.o")):
            under_way.append(ThreadPoolExecutor().submit(build, builder))
            return
        for compiling in under_way:  # what comes next may need them
            compiling.result()
        build(builder)

    patch.object(CppBuilder, "build", build_ahead).start()


def build_library(
    function: OnTensors, inputs: Sequence[tuple[int, torch.dtype]], threads: int, folder: Path
) -> Path:
    """Compile `function` of flat tensors (a length and a dtype each) into a shared library."""
    from torch._inductor import aot_compile
    from torch._subclasses.fake_tensor import FakeTensorMode

    torch.set_num_threads(threads)  # the run's, whatever this machine has
    options = {
        "aot_inductor.output_path": str(folder / "step.so"),
        "cpp.threads": threads,
        "cpp.use_decompose_tanh": True,  # through exp, which is three times as fast
        # The rest only shorten the build.
        "pattern_matcher": False,
        "aot_inductor.compile_wrapper_opt_level": "Og",
        "aot_inductor.precompile_headers": False,
        "aot_inductor.enable_line_tables": False,
        "cpp.vec_isa_ok": True,
    }
    with FakeTensorMode():
        example = tuple(torch.empty(length, dtype=dtype) for length, dtype in inputs)
        graph = _graph(function, example)
    return Path(str(aot_compile(graph, example, options=_with_common(options))))


def fuse(function: OnTensors, inputs: Sequence[Tensor]) -> Callable[[], object]:
    """`function` of `inputs` as fused kernels for their device. Torch caches these itself."""
    from torch._inductor import compile as compile_graph

    options = _with_common({"deterministic": True})  # or timings would pick how sums are ordered
    with torch.no_grad():
        return partial(compile_graph(_graph(function, inputs), list(inputs), options), *inputs)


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


def load_library(path: Path) -> Callable[[list[Tensor]], object]:
    runner = torch._C._aoti.AOTIModelContainerRunnerCpu(str(path), 1)
    return runner.run
