"""The fast path on a GPU: the step's kernels, recorded once and replayed with one launch."""

from collections.abc import Callable

import torch
from torch import Tensor

from repro.accelerate.tracing import Traceable, Untraceable, rolled_back, trace


def make_capturable(optimizer: torch.optim.Optimizer) -> None:
    """Before the first step, so that torch's optimisers keep their step counts on the device."""
    for group in optimizer.param_groups:
        if "capturable" in group:
            group["capturable"] = True


def capture_step(step: Traceable, inputs: Tensor, targets: Tensor) -> Callable[[Tensor, Tensor], list[Tensor]]:
    """A function that trains on any number of whole batches like this one."""
    size = len(inputs)
    # A failed capture can spoil the CUDA context, so the tracer looks for obstacles first.
    if any(not tensor.is_cuda for tensor in trace(step, inputs, targets).tensors):
        raise Untraceable("it keeps a tensor on the CPU")
    batch = inputs.clone(), targets.clone()
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with rolled_back(step):
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step(*batch)  # libraries set up their workspace for each stream, which a capture forbids
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream):
            figures = step(*batch)

    def run(inputs: Tensor, targets: Tensor) -> list[Tensor]:
        rows = []
        for x, y in zip(inputs.split(size), targets.split(size), strict=True):
            batch[0].copy_(x)
            batch[1].copy_(y)
            graph.replay()
            rows.append(figures.clone())
        return rows

    return run
