"""The fast path on a GPU: the step's kernels, recorded once and replayed with one launch."""

import torch
from torch import Tensor

from repro.accelerate.step import FastStep, Samples, Traceable, Untraceable, batches_of, rolled_back
from repro.accelerate.tracing import trace


def capture_step(step: Traceable, batch: Samples) -> FastStep:
    """A function that trains on any number of whole batches that are shaped like `batch`."""
    # A failed capture can spoil the CUDA context, so the tracer looks for obstacles first.
    if any(not tensor.is_cuda for tensor in trace(step, batch).tensors):
        raise Untraceable("it keeps a tensor on the CPU")
    slots = [tensor.clone() for tensor in batch]
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    with rolled_back(step):
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step(*slots)  # libraries set up their workspace for each stream, which a capture forbids
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream):
            metrics = step(*slots)

    def train(samples: Samples) -> list[Tensor]:
        rows = []
        for next_batch in batches_of(samples, len(slots[0])):
            for slot, tensor in zip(slots, next_batch, strict=True):
                slot.copy_(tensor)
            graph.replay()
            rows.append(metrics.clone())
        return rows

    return train
