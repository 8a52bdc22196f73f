"""The fast path on a CPU: the traced step as one ahead-of-time library."""

import torch.nn.functional as F
from torch import Tensor

from repro.accelerate.agreement import agrees_with_eager, is_same_on_one_thread
from repro.accelerate.library import library_for
from repro.accelerate.rewrites import rewrites
from repro.accelerate.step import Samples, Traceable, Untraceable, batches_of
from repro.accelerate.tracing import trace
from repro.hardware.threads import cores_are_scarce, on_one_thread

ROW_PADDING = 16  # one cache line of floats


class CompiledStep:
    """Trains on any number of whole batches that are shaped like `batch`."""

    def __init__(self, step: Traceable, batch: Samples) -> None:
        self._step = step
        self._batch_size = len(batch[0])
        self._same_on_one_thread: bool | None = None  # found out when it first matters
        traced = trace(step, batch, rewrites)
        self._arguments: list[Tensor] = []
        self._padded: list[tuple[Tensor, Tensor]] = []  # each copy with its original
        for tensor in traced.tensors:
            argument = tensor.detach()
            if self._batch_size == 1 and tensor.dim() == 2:
                argument = _padded(argument)
                self._padded.append((argument, tensor.detach()))
            self._arguments.append(argument)
        self._library = library_for(traced.graph, [*self._arguments, *(tensor.clone() for tensor in batch)])
        if not agrees_with_eager(step, self._train, batch):
            raise Untraceable("the compiled step does not agree with the eager one")

    def __call__(self, samples: Samples) -> list[Tensor]:
        if cores_are_scarce.is_set() and self._may_use_one_thread(samples):
            with on_one_thread():
                return self._train(samples)
        return self._train(samples)

    def _may_use_one_thread(self, samples: Samples) -> bool:
        if self._same_on_one_thread is None:
            self._same_on_one_thread = is_same_on_one_thread(self._step, self._train, samples, self._batch_size)
        return self._same_on_one_thread

    def _train(self, samples: Samples) -> list[Tensor]:
        for copy, original in self._padded:
            copy.copy_(original)
        rows = [self._library([*self._arguments, *batch])[0] for batch in batches_of(samples, self._batch_size)]
        for copy, original in self._padded:
            original.copy_(copy)
        return rows


def _padded(matrix: Tensor) -> Tensor:
    """With gaps between its rows, Inductor cannot flatten the loop that writes a matrix.

    That loop then keeps the shape of the outer-product gradient, and the whole update becomes one pass in place.
    """
    return F.pad(matrix, (0, ROW_PADDING))[:, :-ROW_PADDING]
