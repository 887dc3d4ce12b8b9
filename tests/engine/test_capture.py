"""CUDA graph captures, against a model of torch 2.11's, and the GPU settings of the caller."""

import gc
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch._inductor.utils import run_and_get_code

from rlcli.engine import internals
from rlcli.engine.cuda import gpu
from rlcli.engine.device import computing
from rlcli.engine.trace import record


@pytest.fixture
def cuda(monkeypatch):
    """Ending an invalidated capture raises before the generator leaves capture mode."""
    state = SimpleNamespace(stream="default", capturing=False, valid=True, generator="eager")

    class Graph:
        def capture_begin(self, **options):
            assert (state.stream, state.capturing) == ("side", False)
            state.capturing, state.valid, state.generator = True, True, "capture mode"

        def capture_end(self):
            state.capturing = False
            if not state.valid:
                raise RuntimeError("operation failed due to a previous error during capture")
            state.generator = "eager"

        def replay(self):
            return "replayed"

    @contextmanager
    def stream(side):
        previous, state.stream = state.stream, side
        try:
            yield
        finally:
            state.stream = previous

    fakes = {"CUDAGraph": Graph, "Stream": lambda: "side", "stream": stream}
    for name, fake in (fakes | {"synchronize": lambda: None}).items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(torch, "zeros", lambda *size, device: None)
    return state


@pytest.mark.parametrize("job_raises", [False, True])
def test_a_failed_capture_leaves_the_gpu_fit_for_eager_steps(cuda, job_raises):
    def job():
        cuda.valid = not cuda.capturing
        if job_raises and cuda.capturing:
            raise RuntimeError("operation not permitted when stream is capturing")

    with pytest.raises(RuntimeError, match="during capture"):
        gpu.capture(job)
    assert (cuda.stream, cuda.capturing, cuda.generator) == ("default", False, "eager")
    assert gc.isenabled()


def test_no_garbage_is_collected_during_a_capture(cuda):
    class OldGraph:
        def __del__(self):
            cuda.valid &= not cuda.capturing

    def job():
        cycle = OldGraph()
        cycle.itself = cycle
        del cycle
        return [[] for _ in range(10_000)]  # enough to start a collection

    assert gpu.capture(job)() == "replayed"
    assert gc.isenabled()


@pytest.mark.parametrize("tf32", [False, True])
def test_a_gpu_run_repeats_and_leaves_cudnns_settings_as_they_were(monkeypatch, tf32):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(cudnn, "allow_tf32", tf32)
    monkeypatch.setattr(cudnn, "benchmark", True)
    with computing(torch.device("cuda", 0), 1):
        assert (cudnn.allow_tf32, cudnn.benchmark, cudnn.deterministic) == (tf32, False, True)
    assert (cudnn.allow_tf32, cudnn.benchmark, cudnn.deterministic) == (tf32, True, False)


@pytest.mark.slow
def test_fused_pooling_has_no_scatter_in_its_backward_pass(monkeypatch, build_cache):
    """A scatter is a loop of atomic adds on a GPU, whose order changes from run to run."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(build_cache / "inductor"))
    x = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0), requires_grad=True)
    found = torch.zeros_like(x)

    def step():
        found.copy_(*torch.autograd.grad(torch.max_pool2d(x, 3, 2, 1).square().sum(), x))

    trace, inputs = record(step)
    expected = found.clone()
    fused, (code,) = run_and_get_code(internals.fuse, trace.replay, inputs)
    found.zero_()
    fused()
    torch.testing.assert_close(found, expected)
    assert "scatter" not in code.replace("test_fused_pooling_has_no_scatter", "")
    assert "atomic_add" not in code
    assert not torch.are_deterministic_algorithms_enabled()
