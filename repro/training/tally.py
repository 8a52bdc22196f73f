"""The metrics of an epoch or an evaluation, added up batch by batch as Keras does."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from repro.data.sources import Stretch
from repro.keras.objective import Objective

Array = NDArray[np.float64]

MOST_VALUES_WAITING = 2**18  # rows wait on their device, since fetching them makes a GPU stand still


class Tally:
    """Each batch counts by its size, unless the objective says otherwise."""

    def __init__(self, objective: Objective) -> None:
        self.names = objective.names
        self._objective = objective
        self._sizes: list[int] = []
        self._waiting: list[Tensor] = []
        self._waiting_values = 0
        self._added_steps = 0
        self._added_weights: NDArray[np.int64] | int = 0
        self._sums: Array | float = 0.0
        self._of_batches: list[Array] = []
        self._running: list[Array] = []

    def add(self, stretch: Stretch, rows: Tensor) -> None:
        """`rows` has one row of the objective for each batch of the stretch."""
        whole_batches, rest = divmod(len(stretch.samples), stretch.batch_size)
        self._sizes += [stretch.batch_size] * whole_batches
        if rest:
            self._sizes.append(rest)
        self._waiting.append(rows)
        self._waiting_values += rows.numel()
        if self._waiting_values > MOST_VALUES_WAITING:
            self._add_waiting_rows()

    @property
    def steps(self) -> int:
        return len(self._sizes)

    @property
    def samples(self) -> int:
        return sum(self._sizes)

    def samples_seen(self) -> NDArray[np.int64]:
        """After each batch."""
        return np.cumsum(self._sizes)

    def latest(self) -> dict[str, float]:
        """Each metric over all batches so far."""
        if self.steps == 1 and self._waiting:  # a full-batch fit has thousands of such epochs, and nothing to add up
            return dict(
                zip(self.names, self._objective.results(self._waiting[0].cpu().double())[0].tolist(), strict=True)
            )
        self._add_waiting_rows()
        return dict(zip(self.names, self._running[-1][-1].tolist(), strict=True))

    def running(self, name: str) -> Array:
        """A metric over the batches so far, after each batch."""
        self._add_waiting_rows()
        return np.concatenate([part[:, self.names.index(name)] for part in self._running])

    def of_batches(self, name: str) -> Array:
        """A metric of each batch alone."""
        self._add_waiting_rows()
        return np.concatenate([part[:, self.names.index(name)] for part in self._of_batches])

    def _add_waiting_rows(self) -> None:
        if not self._waiting:
            return
        rows = torch.cat(self._waiting).cpu().numpy().astype(np.float64)
        sizes = np.array(self._sizes[self._added_steps :])
        weights = self._objective.batch_weights(sizes, self._sizes[0], rows.shape[1])
        weights_so_far = self._added_weights + np.cumsum(weights, axis=0)
        with np.errstate(all="ignore"):  # a diverged run is a finding, not a fault
            sums = self._sums + np.cumsum(rows * weights, axis=0)
            means = sums / weights_so_far
        results = self._objective.results(torch.from_numpy(np.concatenate([rows, means]))).numpy()
        self._of_batches.append(results[: len(rows)])
        self._running.append(results[len(rows) :])
        self._sums = sums[-1]
        self._added_steps += len(rows)
        self._added_weights = weights_so_far[-1]
        self._waiting.clear()
        self._waiting_values = 0
