"""The same step, faster. Nothing here knows any particular model."""

from collections.abc import Callable

import torch
from torch import Tensor

from repro.accelerate.compiled import compile_step
from repro.accelerate.cuda_graph import capture_step, make_capturable
from repro.accelerate.tracing import Traceable, Untraceable, python_state
from repro.errors import ReproError
from repro.measurements import CodePath, Pace

# Where the fast path starts to pay. The choice may not depend on timings or on the cache, or the numbers would.
FEWEST_STEPS = {"cpu": 20_000, "cuda": 1_000}


class Stepper:
    """Runs the steps of one fit. Its first two are eager: they create the optimiser's state and show side effects."""

    def __init__(self, step: Traceable, batch_size: int, total_steps: int, pace: Pace, scheduled: bool) -> None:
        self.step, self.batch_size, self.pace = step, batch_size, pace
        self.path: CodePath = "eager"
        self.note = ""
        self._fast: Callable[[Tensor, Tensor], list[Tensor]] | None = None
        self._steps_done = 0
        device = step.state()[0].device.type
        self._hopeful = pace != "eager" and (pace != "auto" or total_steps >= FEWEST_STEPS.get(device, float("inf")))
        if self._hopeful and scheduled:
            self._give_up("it has a learning-rate schedule")
        if self._hopeful and device == "cuda":
            make_capturable(step.optimizer)

    def run(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Train on consecutive batches of these samples, and return a row of figures for each batch."""
        rows, size, done = [], self.batch_size, 0
        whole = len(inputs) // size * size
        while done < len(inputs):
            batch = inputs[done : done + size], targets[done : done + size]
            if self._hopeful and self._steps_done >= 2 and done < whole:
                self._accelerate(*batch)
            if self._fast and done < whole:
                rows.extend(self._fast(inputs[done:whole], targets[done:whole]))
                done = whole
            else:
                rows.append(self._eager(*batch))
                done += size
        return torch.stack(rows)

    def _eager(self, inputs: Tensor, targets: Tensor) -> Tensor:
        self._steps_done += 1
        if not self._hopeful or self._steps_done != 2:
            return self.step(inputs, targets)
        before = python_state(self.step)
        figures = self.step(inputs, targets)
        if before is None or python_state(self.step) != before:
            self._give_up("it keeps state in Python, such as a step count or a schedule")
        return figures

    def _accelerate(self, inputs: Tensor, targets: Tensor) -> None:
        self._hopeful = False
        try:
            self._fast = (capture_step if inputs.is_cuda else compile_step)(self.step, inputs, targets)
            self.path = "cuda-graph" if inputs.is_cuda else "compiled"
        except Untraceable as obstacle:
            self._give_up(str(obstacle))

    def _give_up(self, reason: str) -> None:
        if self.pace == "pinned":
            raise ReproError(f"Earlier seeds took the fast path, and this one cannot: {reason}. Start a new run.")
        self._hopeful, self.note = False, f"Ran eagerly: {reason}."
