"""The matmuls of compiled steps, against ones in double precision."""

import itertools

import pytest
import torch

from rlcli.engine.cpu import cache, compiler
from rlcli.engine.cpu.matmul import SWAPS
from rlcli.engine.trace import record


@pytest.mark.parametrize("shape", [(5, 1, 7), (5, 3, 1), (128, 130, 140)])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_trace_with_its_matmuls_swapped_computes_the_same(shape, batch):
    rows, inner, columns = shape
    generator = torch.Generator().manual_seed(0)
    left = torch.randn(*batch, inner, rows, generator=generator).mT
    right = torch.randn(*batch, inner, columns, generator=generator)
    bias, result = torch.randn(columns, generator=generator), torch.zeros(*batch, rows, columns)
    matmul = torch.baddbmm if batch else torch.addmm

    trace, inputs = record(lambda: result.copy_(matmul(bias, left, right, beta=0.5, alpha=2)))
    left += 1  # the trace reads live memory
    trace.replay(inputs, SWAPS)
    expected = 0.5 * bias.double() + 2 * left.double() @ right.double()
    torch.testing.assert_close(result.double(), expected, rtol=1e-4, atol=1e-4)


LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.mT.contiguous().mT,
    "a slice": lambda x: torch.cat([x, x], -1)[..., : x.shape[-1]],
    "every other": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "expanded": lambda x: x[..., :1].expand_as(x),
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.slow
def test_built_matmuls_are_right_in_any_layout_and_on_the_runs_threads(threads):
    if threads == 1:
        pairs = [*itertools.product(["contiguous", "transposed"], repeat=2)]
        pairs += ("a slice", "every other"), ("expanded", "a slice")
        cases = [((), (9, 21, 50), pair) for pair in pairs]
        cases += [((), (50, 21, 2), pair) for pair in pairs[:4]]
        cases += [((), (1, 300, 301), pairs[1])]
    else:  # one that three threads share unevenly, one for two, and one beyond the microkernel
        shapes = (101, 90, 95), (3, 500, 400), (330, 331, 332)
        cases = [((), shape, ("contiguous", "contiguous")) for shape in shapes]
        # Batches that three threads take whole, in bands, and beyond the microkernel.
        batches = ((3,), (40, 90, 95)), ((4,), (31, 90, 95)), ((2,), (330, 331, 332))
        cases += [(*batch, ("contiguous", "transposed")) for batch in batches]
    cases += [((2,), (70, 110, 120), ("transposed", "contiguous"))]

    generator, operands, results = torch.Generator().manual_seed(0), [], []
    for batch, (rows, inner, columns), layouts in cases:
        shapes = (*batch, rows, inner), (*batch, inner, columns)
        # Each lies past the start of its memory, as weights do in an optimiser's vector.
        drawn = (torch.randn(2, *shape, generator=generator)[1] for shape in shapes)
        operands.append([LAYOUTS[name](x) for name, x in zip(layouts, drawn, strict=True)])
        results.append(torch.zeros(*batch, rows, columns))

    trace, inputs = record(
        lambda: [x.copy_(left @ right) for x, (left, right) in zip(results, operands, strict=True)]
    )
    for result in results:
        result.zero_()
    (compiled,) = compiler.compile_traces([(trace, inputs)], threads)
    compiled.launch()
    (entry,) = cache.entries_for([trace], threads, compiler.find_compiler())
    expected = [left.double() @ right.double() for left, right in operands]
    torch.testing.assert_close([x.double() for x in results], expected, rtol=1e-4, atol=2e-4)
    assert (b"omp_get_thread_num" in entry.library().read_bytes()) == (threads > 1)


def test_the_compiled_tanh_is_accurate_bounded_and_keeps_nan():
    x = torch.cat([torch.linspace(-12, 12, 99_990), torch.logspace(-30, 30, 8)])
    x, result = torch.cat([x, torch.tensor([torch.inf, torch.nan])]), torch.zeros(100_000)
    traced = record(lambda: result.copy_(x.tanh()))
    result.zero_()
    compiler.compile_traces([traced], 1)[0].launch()
    torch.testing.assert_close(
        result.double(), x.double().tanh(), rtol=6e-7, atol=0, equal_nan=True
    )
    assert result[:-1].abs().max() <= 1
