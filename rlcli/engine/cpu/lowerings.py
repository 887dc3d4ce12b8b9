"""How the compiler is to write products and parallel loops. Only a build imports this."""

import math
from typing import Any
from unittest.mock import patch

import torch
from torch._inductor import ir, lowering
from torch._inductor.codegen.cpp import KernelGroup
from torch._inductor.mkldnn_ir import LinearUnary

import rlcli.engine.cpu.matmul  # noqa: F401  # defines the operator
from rlcli.engine.cpu import thread_switch

_MIN_MULTIPLIES_OF_A_THREAD = 1 << 18

# Torch's own entry to the microkernel. Including its header would add seconds to each build.
_MICROKERNEL = "at::native::cpublas::brgemm"
_DECLARATION = (
    "namespace at::native::cpublas { void brgemm(int64_t, int64_t, int64_t, int64_t, int64_t, "
    "int64_t, bool, const float*, const float*, float*, bool); }"
)


class _Microkernel(ir.ExternKernelOut):
    """One call for each matrix of a batch, and for each thread's band of its rows."""

    def codegen(self, wrapper: Any) -> None:
        operands: list[Any] = [*self.inputs, self]
        *batch, rows, inner = map(int, operands[0].get_size())
        columns, threads = int(self.get_size()[-1]), torch.get_num_threads()
        bands = max(1, min(threads, rows * inner * columns // _MIN_MULTIPLIES_OF_A_THREAD))
        band = math.ceil(rows / bands)
        wrapper.header.writeline(_DECLARATION)
        for number in range(math.prod(batch)):
            left, right, result = (_address(operand, number) for operand in operands)
            loop = (
                f"for (int64_t row = 0; row < {rows}; row += {band}) {_MICROKERNEL}("
                f"row + {band} < {rows} ? {band} : {rows} - row, {columns}, {inner}, "  # the sizes
                f"{inner}, {columns}, {columns}, false, "  # the row strides; overwrite the result
                f"{left} + row * {inner}, {right}, {result} + row * {columns}, false);"
            )
            if band < rows:
                wrapper.header.splice(thread_switch.DEFINITION)
                pragma = f"#pragma omp parallel for num_threads({threads})"
                loop = thread_switch.around(f"{pragma}\n{loop}")
            wrapper.writeline(loop)


def _address(matrices: Any, number: int) -> str:
    offset = matrices.get_layout().offset + number * math.prod(matrices.get_size()[-2:])
    return f"(float*){matrices.get_name()}.data_ptr() + {offset}"


def _lower_microkernel_product(left: Any, right: Any) -> Any:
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


def _lower_onednn_product(left: Any, right: Any, *options: Any) -> Any:
    left = LinearUnary.require_contiguous(LinearUnary.realize_input(left))
    return ir.TensorBox.create(_LinearOfAnyLayout.create(left, right, *options))  # type: ignore[no-untyped-call]


def register() -> None:
    write = KernelGroup.codegen_group
    patch.object(KernelGroup, write.__name__, lambda *x: thread_switch.within(write(*x))).start()
    lowering.lowerings[torch.ops.rlcli.microkernel_product.default] = _lower_microkernel_product
    if torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        lowering.lowerings[torch.ops.mkldnn._linear_pointwise.default] = _lower_onednn_product
