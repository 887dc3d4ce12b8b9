"""A compiled step as a shared library: its source around runtime.h, and calling it."""

import ctypes
import re
import weakref
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from rlcli.engine.cpu import thread_switch

MAX_KEPT_BYTES = 1 << 16  # larger tensors repay their allocation, and are freed for others to use

# Most of the compiler's time would go to these, so they are precompiled once for all steps.
HEADERS = """
#include <torch/csrc/inductor/cpp_prefix.h>
#include <torch/csrc/inductor/aoti_runtime/scalar_to_tensor.h>
#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cpu.h>
"""
_RUNTIME = Path(__file__).with_name("runtime.h")
# The parts of AOTInductor's wrapper that are the step's own.
_NEEDS = re.compile(r"^(?:#include <torch/csrc/inductor/aoti_torch/|CACHE_TORCH_).*", re.MULTILINE)
_CALLS = re.compile(r"raii_handles\(input_handles.*?\n(.*)\} // AOTInductorModel::run_impl", re.S)
_CONTAINER_CHORES = re.compile(r"inputs\.clear\(\);|.*AOTInductorModelKernels.*")


def kept_tensor(name: str, sizes: Sequence[int], strides: Sequence[int], dtype: str) -> str:
    sides = (", ".join(map(str, numbers)) for numbers in (sizes, strides))
    return "auto {} = scratch(__COUNTER__, {{{}}}, {{{}}}, {});".format(name, *sides, dtype)


def source(wrapper: str, kernels: str, inputs: Sequence[tuple[int, torch.dtype]]) -> str:
    """One C++ file from AOTInductor's two. Each of the flat `inputs` has a length and a dtype."""
    (calls,) = _CALLS.findall(wrapper)
    bindings = [
        f"add_input(addresses[{i}], {length}, aoti_torch_dtype_{str(dtype).split('.')[1]}());"
        for i, (length, dtype) in enumerate(inputs)
    ]
    lines = [
        _RUNTIME.read_text(),
        kernels,
        *_NEEDS.findall(wrapper),
        '[[gnu::optimize("Og")]] void Step::run() {',  # it only calls others
        _CONTAINER_CHORES.sub("", calls),
        "}",
        "Step::Step(void** addresses) : slots(__COUNTER__) {",
        *bindings,
        "}",
    ]
    return thread_switch.declared("\n".join(lines))


class BoundLibrary:
    """Calling it runs the step on the memory of `tensors`, and lets other threads run meanwhile."""

    def __init__(self, path: Path, tensors: list[Tensor]) -> None:
        library = ctypes.CDLL(str(path))
        library.rlcli_bind.restype, library.rlcli_run.restype = ctypes.c_void_p, ctypes.c_char_p
        addresses = (ctypes.c_void_p * len(tensors))(*(x.data_ptr() for x in tensors))
        self._step = ctypes.c_void_p(library.rlcli_bind(addresses))
        self._run, self._tensors = library.rlcli_run, tensors
        self.use_threads = thread_switch.of(library)
        weakref.finalize(self, library.rlcli_free, self._step)

    def __call__(self) -> None:
        if error := self._run(self._step):
            raise RuntimeError(error.decode())
