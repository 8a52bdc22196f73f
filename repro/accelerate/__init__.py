"""The same step, faster. Nothing here knows any particular model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from repro.accelerate.step import FastStep, Samples, Traceable, Untraceable, batches_of
from repro.errors import ReproError
from repro.measurements import CodePath, CompileMode

if TYPE_CHECKING:
    from repro.accelerate.snapshot import Snapshot, Snapshots

# Where the fast path starts to pay. The choice may not depend on timings or on the cache, or the numbers would.
FEWEST_STEPS = {"cpu": 20_000, "cuda": 1_000}


class Stepper:
    """Runs the steps of one fit: on the fast path for as long as that equals the eager one, and else eagerly.

    The first step creates the optimiser's state, and the second shows side effects. Only then is the step traced.
    """

    def __init__(self, step: Traceable, total_steps: int, compile_mode: CompileMode) -> None:
        self.path: CodePath = "eager"
        self.note = ""
        self._step = step
        self._compile_mode = compile_mode
        self._eager_steps = 0
        self._fast: FastStep | None = None
        self._traced_shapes: list[tuple[object, ...]] = []
        self._snapshots: Snapshots | None = None
        self._traced_from: Snapshot | None = None
        device = step.state()[0].device.type
        self._may_compile = compile_mode != "eager"
        if compile_mode == "auto" and total_steps < FEWEST_STEPS.get(device, float("inf")):
            self._may_compile = False
        if self._may_compile and device == "cuda":
            _keep_step_counts_on_device(step.optimizer)

    def stay_eager(self, reason: str) -> None:
        if self._may_compile:
            self._give_up(reason)

    def begin_epoch(self, epoch: int) -> None:
        """Leave the fast path if anything that it was traced from has changed since the last epoch."""
        if self._fast is None:
            return
        assert self._snapshots
        try:
            unchanged = self._snapshots.take() == self._traced_from
        except Untraceable:
            unchanged = False
        if not unchanged:
            self._fast = None
            self.note = f"Ran eagerly from epoch {epoch} on: the model, the loss or the optimiser changed."

    def run(self, samples: Samples, batch_size: int) -> Tensor:
        """Train on consecutive batches of these samples, and return the loss and the metrics of each."""
        count = len(samples[0])
        if self._fast is None and not self._may_compile:
            batches = batches_of(samples, batch_size) if count > batch_size else [samples]
            return torch.stack([self._step(*batch) for batch in batches])
        in_whole_batches = count - count % batch_size
        rows: list[Tensor] = []
        for start in range(0, count, batch_size):
            batch = [tensor[start : start + batch_size] for tensor in samples]
            is_whole = start < in_whole_batches
            if self._may_compile and self._eager_steps >= 2 and is_whole:
                self._accelerate(batch)
            if self._fast is not None and is_whole and _shapes(batch) == self._traced_shapes:
                rows += self._fast([tensor[start:in_whole_batches] for tensor in samples])
                if in_whole_batches < count:
                    rows.append(self._run_eagerly([tensor[in_whole_batches:] for tensor in samples]))
                break
            rows.append(self._run_eagerly(batch))
        return torch.stack(rows)

    def _run_eagerly(self, batch: Samples) -> Tensor:
        self._eager_steps += 1
        if not self._may_compile or self._eager_steps != 2:
            return self._step(*batch)
        before = self._python_state()
        metrics = self._step(*batch)
        if self._may_compile and self._python_state() != before:
            self._give_up("it changes state in Python, such as a step count or a weight's `.data`")
        return metrics

    def _python_state(self) -> object:
        with self._falling_back():
            from repro.accelerate.snapshot import Snapshots, python_random_state

            self._snapshots = self._snapshots or Snapshots(self._step)
            return self._snapshots.take(), python_random_state()
        return None

    def _accelerate(self, batch: Samples) -> None:
        self._may_compile = False
        with self._falling_back():
            from repro.accelerate.compiled import CompiledStep
            from repro.accelerate.cuda_graph import capture_step

            assert self._snapshots
            on_gpu = batch[0].is_cuda
            fast = capture_step(self._step, batch) if on_gpu else CompiledStep(self._step, batch)
            self._traced_from = self._snapshots.take()
            self._traced_shapes = _shapes(batch)
            self._fast = fast
            self.path = "cuda-graph" if on_gpu else "compiled"

    @contextmanager
    def _falling_back(self) -> Iterator[None]:
        """The step itself has run eagerly, so any error here is the fast path's, such as a private name that moved."""
        try:
            yield
        except Untraceable as obstacle:
            self._give_up(str(obstacle))
        except Exception as error:
            self._give_up(f"torch {torch.__version__} cannot compile it ({type(error).__name__})")

    def _give_up(self, reason: str) -> None:
        if self._compile_mode == "pinned":
            raise ReproError(f"Earlier seeds took the fast path, and this one cannot: {reason}. Start a new run.")
        self._may_compile = False
        self.note = f"Ran eagerly: {reason}."


def _shapes(batch: Samples) -> list[tuple[object, ...]]:
    return [(tensor.shape, tensor.dtype) for tensor in batch]


def _keep_step_counts_on_device(optimizer: torch.optim.Optimizer) -> None:
    for group in optimizer.param_groups:
        if "capturable" in group:
            group["capturable"] = True
