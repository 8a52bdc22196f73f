"""In which order a port may have the features that Keras has along a tensor's last axis.

A port that keeps its channels first flattens and reshapes in another order, and it may concatenate in any. That is no
mistake, as long as the weights on either side are read in the same order.
"""

import math
from itertools import islice, permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repro.keras.layouts import layout_of
from repro.sources.recording.format import RecordedFit

Order = NDArray[Any]  # for each of the port's features, which of Keras's it is

MOST_CONCATENATIONS = 24


class Orders:
    """The orders that follow from one choice at each junction: a layer that flattens, reshapes or concatenates."""

    def __init__(self, fit: RecordedFit, choices: dict[int, int]) -> None:
        self._fit = fit
        self._taps = fit.steps.taps
        self._choices = choices
        self._of_outputs: dict[int, Order] = {}  # of the dense layers whose output is reshaped
        for index in range(len(self._taps)):
            if self._unflattens(index) and choices.get(index, 0) == 0:
                self._reorder_dense_layer_above(index)

    @classmethod
    def junctions(cls, fit: RecordedFit) -> dict[int, int]:
        """The taps at which a port has a choice, each with its number of options."""
        orders = cls(fit, {})
        options = {}
        for index, tap in enumerate(fit.steps.taps):
            if orders._concatenates(index):
                options[index] = min(math.factorial(len(tap.sources)), MOST_CONCATENATIONS)
            elif orders._flattens(index) or orders._unflattens(index):
                options[index] = 2
        return options

    def of_input(self, layer: int) -> Order | None:
        tap = next((tap for tap in self._taps if tap.layer == layer), None)
        return self._of_tap(tap.sources[0]) if tap and tap.sources else None

    def of_output(self, layer: int) -> Order | None:
        return self._of_outputs.get(layer)

    def _of_tap(self, index: int) -> Order | None:
        if index < 0:
            return None
        tap = self._taps[index]
        if self._concatenates(index):
            return self._concatenated(index)
        if self._flattens(index):
            return self._flattened(index)
        if self._keeps_order(index):
            return self._of_tap(tap.sources[0])
        return self._of_outputs.get(tap.layer)

    def _flattened(self, index: int) -> Order:
        source = self._taps[index].sources[0]
        shape = self._shape_of(source)[1:]
        positions = np.arange(math.prod(shape)).reshape(shape)[..., self._or_plain(source)]
        has_channels_first = self._choices.get(index, 0) == 0
        return (np.moveaxis(positions, -1, 0) if has_channels_first else positions).ravel()

    def _concatenated(self, index: int) -> Order:
        parts = []
        start = 0
        for source in self._taps[index].sources:
            parts.append(start + self._or_plain(source))
            start += len(parts[-1])
        return np.concatenate(next(islice(permutations(parts), self._choices.get(index, 0), None)))

    def _reorder_dense_layer_above(self, index: int) -> None:
        shape = self._taps[index].shape[1:]
        above = self._taps[index].sources[0]
        while above >= 0 and self._keeps_order(above):
            above = self._taps[above].sources[0]
        if above >= 0 and self._kind(above) == "Dense":
            positions = np.arange(math.prod(shape)).reshape(shape)
            self._of_outputs[self._taps[above].layer] = np.moveaxis(positions, -1, 0).ravel()

    def _or_plain(self, index: int) -> Order:
        order = self._of_tap(index)
        return np.arange(_width(self._shape_of(index))) if order is None else order

    def _flattens(self, index: int) -> bool:
        return self._reshapes(index) and len(self._taps[index].shape) == 2 < len(self._input_shape(index))

    def _unflattens(self, index: int) -> bool:
        return self._reshapes(index) and len(self._input_shape(index)) == 2 < len(self._taps[index].shape)

    def _reshapes(self, index: int) -> bool:
        tap = self._taps[index]
        if self._kind(index) not in ("Flatten", "Reshape") or not tap.sources:
            return False
        return math.prod(self._input_shape(index)[1:]) == math.prod(tap.shape[1:])

    def _concatenates(self, index: int) -> bool:
        tap = self._taps[index]
        if self._kind(index) != "Concatenate":
            return False
        return sum(_width(self._shape_of(source)) for source in tap.sources) == _width(tap.shape)

    def _keeps_order(self, index: int) -> bool:
        tap = self._taps[index]
        if not tap.sources or _width(self._input_shape(index)) != _width(tap.shape):
            return False
        layer = self._fit.layers[tap.layer]
        is_activation = tap.sources[0] >= 0 and self._taps[tap.sources[0]].layer == tap.layer
        return is_activation or not layer.weights or layout_of(layer.kind, layer.config).keeps_order

    def _kind(self, index: int) -> str:
        return self._fit.layers[self._taps[index].layer].kind

    def _input_shape(self, index: int) -> tuple[int, ...]:
        return self._shape_of(self._taps[index].sources[0])

    def _shape_of(self, source: int) -> tuple[int, ...]:
        if source >= 0:
            return self._taps[source].shape
        return list(self._fit.steps.inputs.values())[-source - 1].shape


def _width(shape: tuple[int, ...]) -> int:
    """A layer may give a single number, such as the size of the batch."""
    return shape[-1] if shape else 1
