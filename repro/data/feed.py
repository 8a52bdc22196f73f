"""The batches of one epoch after another."""

from collections.abc import Iterator
from typing import Literal

import torch
from torch import Tensor

from repro.data.sources import Source, Stretch
from repro.errors import ReproError

Shuffle = bool | Literal["once"]

MOST_STEPS_OF_A_STREAM = 1_000_000  # in one pass; a longer one is taken to be endless


class Feed:
    """An epoch is one pass over the source, or `steps` batches that go on where the last epoch stopped.

    `crosses_passes` says whether such an epoch goes on into the next pass when the data runs out, or ends there.
    """

    def __init__(
        self,
        source: Source,
        batch_size: int,
        *,
        shuffle: Shuffle = False,
        steps: int | None = None,
        crosses_passes: bool = False,
    ) -> None:
        self._source = source
        self._batch_size = batch_size
        self._shuffle = shuffle
        self._steps = steps
        self._crosses_passes = crosses_passes
        self._order: Tensor | None = None
        self._pass: Iterator[Stretch] = iter(())
        self._left_over: Stretch | None = None

    @property
    def steps(self) -> int | None:
        """How many batches an epoch has, if that is known."""
        return self._steps or self._source.steps(self._batch_size)

    def epoch(self) -> Iterator[Stretch]:
        if self._steps is None:
            return self._whole_pass()
        return self._next_steps(self._steps)

    def _whole_pass(self) -> Iterator[Stretch]:
        may_be_endless = self.steps is None
        for count, stretch in enumerate(self._new_pass()):
            if may_be_endless and count == MOST_STEPS_OF_A_STREAM:
                raise ReproError(
                    f"The data has not ended after {count:,} batches. Give steps_per_epoch and validation_steps."
                )
            yield stretch

    def _next_steps(self, steps: int) -> Iterator[Stretch]:
        done = 0
        while done < steps:
            stretch = self._left_over or next(self._pass, None)
            self._left_over = None
            if stretch is None:
                if done and not self._crosses_passes:
                    return
                self._pass = self._new_pass()
                continue
            if stretch.steps > steps - done:
                cut = (steps - done) * stretch.batch_size
                self._left_over = Stretch(stretch.samples[cut:], stretch.batch_size)
                stretch = Stretch(stretch.samples[:cut], stretch.batch_size)
            done += stretch.steps
            yield stretch

    def _new_pass(self) -> Iterator[Stretch]:
        rows = self._source.rows
        keeps_order = self._shuffle == "once" and self._order is not None
        # Shuffling a single batch would only add rounding noise.
        if self._shuffle and not keeps_order and rows is not None and rows > self._batch_size:
            self._order = torch.randperm(rows)
        return self._source.stretches(self._batch_size, self._order)
