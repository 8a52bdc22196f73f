"""One output of a probed model, with its loss and its targets."""

from functools import cached_property
from typing import Any

from torch import Tensor

from repro.data.batch import Batch
from repro.diagnosis.probe import Probe
from repro.diagnosis.trace import Call, Trace, trace
from repro.keras.objective import Head


class Output:
    def __init__(self, probe: Probe, head: Head) -> None:
        self.probe = probe
        self.head = head
        self.loss = head.loss
        self.loss_name = f"{head.prefix}loss"
        self.values = head.part(probe.model_trace.result)
        self.targets = head.part(probe.batch.targets)

    @property
    def is_plain(self) -> bool:
        """False where a single loss gets several outputs or targets at once."""
        return isinstance(self.values, Tensor) and isinstance(self.targets, Tensor)

    @property
    def last_call(self) -> Call | None:
        return self.probe.model_trace.made_by.get(self.values)

    @cached_property
    def loss_trace(self) -> Trace:
        values = self.head.part(self.probe.outputs_of(self.probe.batch))
        return trace(lambda: self.loss(values, self.targets))

    def loss_of(self, batch: Batch) -> float:
        """Without weights or penalties. The model runs first, since a loss may read what the last pass left behind."""
        return self.loss_between(self.head.part(self.probe.outputs_of(batch)), self.head.part(batch.targets))

    def loss_between(self, values: Any, targets: Any) -> float:
        return float(self.loss(values, targets).mean())

    def loss_fix(self, code: str) -> str:
        """The fix that replaces this output's loss, and no other."""
        if self.head.name:
            return f"give the output {self.head.name} the loss {code}"
        return f"loss={code}"
