"""Steps as CUDA graphs: one launch replays the uploads, every kernel and the downloads."""

from collections.abc import Callable

import torch

_WARMUP_RUNS = 3  # so that libraries pick their kernels and allocate before the capture


def capture(step: Callable[[], object]) -> Callable[[], None]:
    """This runs `step` a few times, so the caller must undo its effects."""
    side_stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    side_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream):
        for _ in range(_WARMUP_RUNS):
            step()
    torch.cuda.current_stream().wait_stream(side_stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay
