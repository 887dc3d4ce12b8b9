"""Adapts Inductor: how it writes matmuls and parallel loops, and what it may skip.

The changes last for good, so only a build's process imports this.
"""

import math
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch._inductor import compile_fx, ir, lowering  # noqa: F401  # compile_fx loads the rest
from torch._inductor.codegen.cpp import CppVecOverrides, KernelGroup
from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu
from torch._inductor.cpu_vec_isa import VecISA
from torch._inductor.mkldnn_ir import LinearUnary
from torch._inductor.virtualized import V

from rlcli.engine.cpu import library, matmul, thread_switch

_MIN_FLOPS_OF_A_THREAD = 1 << 19
_MICROKERNEL = "at::native::cpublas::brgemm"


class _Microkernel(ir.ExternKernelOut):
    """One call for each band of rows of each matrix in a batch.

    Threads take equal runs of the batch's rows, as they do in Inductor's own loops, so each keeps
    its rows in its own cache from layer to layer: two critics on two threads get one each.
    """

    def codegen(self, wrapper: Any) -> None:
        operands: list[Any] = [*self.inputs, self]
        *batch, rows, inner = map(int, operands[0].get_size())
        matrices, columns, threads = (
            math.prod(batch),
            int(self.get_size()[-1]),
            torch.get_num_threads(),
        )
        busy = max(1, min(threads, 2 * matrices * rows * inner * columns // _MIN_FLOPS_OF_A_THREAD))
        band = math.ceil(rows / (busy // math.gcd(busy, matrices)))
        left, right, result = map(_address, operands)
        loop = (
            f"for (int64_t matrix = 0; matrix < {matrices}; matrix++) "
            f"for (int64_t row = 0; row < {rows}; row += {band}) {_MICROKERNEL}("
            f"row + {band} < {rows} ? {band} : {rows} - row, {columns}, {inner}, "  # the sizes
            f"{inner}, {columns}, {columns}, false, "  # the row strides; overwrite the result
            f"{left} + row * {inner}, {right}, {result} + row * {columns}, false);"
        )
        if busy > 1:
            pragma = f"#pragma omp parallel for collapse(2) num_threads({threads})"
            loop = thread_switch.around(f"{pragma}\n{loop}")
        wrapper.writeline(loop)


def _address(operand: Any) -> str:
    start = f"(float*){operand.get_name()}.data_ptr() + {operand.get_layout().offset}"
    return f"{start} + matrix * {math.prod(operand.get_size()[-2:])}"


def _lower_microkernel(left: Any, right: Any) -> Any:
    sizes = [*left.get_size()[:-1], right.get_size()[-1]]
    layout = ir.FixedLayout(left.get_device(), left.get_dtype(), sizes)
    operands = [
        _Microkernel.require_contiguous(_Microkernel.realize_input(x)) for x in (left, right)
    ]
    return ir.TensorBox.create(_Microkernel(layout, operands))


class _LinearOfAnyLayout(LinearUnary):
    """The compiler's own takes only constant weights, and copies transposed ones."""

    @classmethod
    def require_contiguous(cls, x: Any) -> Any:
        return cls.require_stride1(x)


def _lower_onednn(left: Any, right: Any) -> Any:
    left = LinearUnary.require_contiguous(LinearUnary.realize_input(left))
    return ir.TensorBox.create(_LinearOfAnyLayout.create(left, right, None, "none", [], ""))  # type: ignore[no-untyped-call]


def _keep_small_buffers() -> None:
    allocate = CppWrapperCpu.make_buffer_allocation

    def allocate_once(wrapper: Any, buffer: Any) -> Any:
        sizes, dtype = buffer.get_size(), buffer.get_dtype()
        is_padded = [*V.graph.get_allocation_size(buffer)] != [*sizes]
        if is_padded or math.prod(sizes) * dtype.itemsize > library.MAX_KEPT_BYTES:
            return allocate(wrapper, buffer)  # type: ignore[no-untyped-call]
        kind = wrapper.codegen_dtype(dtype)
        return library.kept_tensor(buffer.get_name(), sizes, buffer.get_stride(), kind)

    patch.object(CppWrapperCpu, allocate.__name__, allocate_once).start()


def _tanh(x: Any) -> str:
    return f"inline_tanh({x})" if x.dtype == torch.float32 else f"{x}.tanh()"


def register() -> None:
    # Each of these two would add seconds to a build: trial builds for instructions that steps do
    # not use, and a search for identities among indices, which are linear.
    patch.object(VecISA, "check_build", return_value=False).start()
    patch.object(sympy, "simplify", sympy.expand).start()
    _keep_small_buffers()
    patch.object(CppVecOverrides, "tanh", staticmethod(_tanh)).start()
    write = KernelGroup.codegen_group
    patch.object(KernelGroup, write.__name__, lambda *x: thread_switch.within(write(*x))).start()
    lowering.lowerings[matmul.microkernel.default] = _lower_microkernel
    lowering.lowerings[matmul.onednn_linear.default] = _lower_onednn
