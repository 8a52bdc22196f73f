"""The fast path on a CPU: the traced step as one ahead-of-time library."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from repro.accelerate.library import library_for
from repro.accelerate.rewrites import rewrites
from repro.accelerate.tracing import Traceable, Untraceable, rolled_back, trace

ROW_PADDING = 16  # one cache line of floats


def compile_step(step: Traceable, inputs: Tensor, targets: Tensor) -> Callable[[Tensor, Tensor], list[Tensor]]:
    """A function that trains on any number of whole batches like this one."""
    size = len(inputs)
    traced = trace(step, inputs, targets, rewrites)
    originals = [tensor.detach() for tensor in traced.tensors]
    working = [_padded(tensor) if size == 1 and tensor.dim() == 2 else tensor for tensor in originals]
    copies = [(copy, original) for copy, original in zip(working, originals, strict=True) if copy is not original]
    library = library_for(traced.graph, [*working, inputs.clone(), targets.clone()])

    def run(inputs: Tensor, targets: Tensor) -> list[Tensor]:
        for copy, original in copies:
            copy.copy_(original)
        rows = [library([*working, x, y])[0] for x, y in zip(inputs.split(size), targets.split(size), strict=True)]
        for copy, original in copies:
            original.copy_(copy)
        return rows

    _check_against_eager(step, lambda: run(inputs, targets)[0], lambda: step(inputs, targets))
    return run


def _padded(matrix: Tensor) -> Tensor:
    """With gaps between its rows, Inductor cannot flatten the loop that writes a matrix.

    That loop then keeps the shape of the outer-product gradient, and the whole update becomes one pass in place.
    """
    return F.pad(matrix, (0, ROW_PADDING))[:, :-ROW_PADDING]


def _check_against_eager(step: Traceable, fast: Callable[[], Tensor], eager: Callable[[], Tensor]) -> None:
    def weights() -> Tensor:
        return torch.cat([tensor.detach().flatten().double() for tensor in step.state() if tensor.requires_grad])

    start, outcomes = weights(), []
    for take_step in (fast, eager):
        with rolled_back(step):
            outcomes.append((take_step()[0], weights() - start))
    (loss, update), (true_loss, true_update) = outcomes
    # Loose enough for adaptive optimisers, which blow up the rounding noise in a gradient of nearly zero.
    allowed = 0.1 * true_update.norm() + torch.finfo().eps * start.norm()
    if (update - true_update).norm() > allowed or not torch.allclose(loss, true_loss, 1e-3, 1e-6, equal_nan=True):
        raise Untraceable("the compiled step does not agree with the eager one")
