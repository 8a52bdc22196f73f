"""Which value of which Keras weight each value of the port's weights stands for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from repro.checking.adapters import squeezed
from repro.checking.orders import Orders
from repro.keras.layers import Normalization
from repro.keras.layouts import ZERO, Arrays, layout_of
from repro.sources.recording.format import RecordedFit

Indices = NDArray[np.int64]  # into all of Keras's weights, flattened and joined


@dataclass(frozen=True)
class Choices:
    """What a port is free to do in more than one way. The option 0 is the usual one."""

    junctions: dict[int, int] = field(default_factory=dict)  # by tap
    layers: dict[int, int] = field(default_factory=dict)  # which tensors hold a layer's weights, and how


class NoCounterpart(Exception):
    def __init__(self, layer: int) -> None:
        self.layer = layer


def tensors_by_name(model: nn.Module) -> dict[str, Tensor]:
    """The parameters and the moving averages, layer by layer."""
    tensors: dict[int, tuple[str, Tensor]] = {}
    for prefix, layer in model.named_modules():
        if isinstance(layer, Normalization):  # its statistics are data, which a recording keeps as they are
            continue
        own = [*layer.named_parameters(prefix, recurse=False), *layer.named_buffers(prefix, recurse=False)]
        for name, tensor in own:
            if tensor.is_floating_point():
                tensors.setdefault(id(tensor), (name, tensor))
    return dict(tensors.values())


def in_order_of_use(model: nn.Module, used: Sequence[int]) -> dict[str, tuple[int, ...]]:
    """The shape of each tensor. Layers come as the forward pass meets them, each with its tensors together."""
    tensors = tensors_by_name(model)
    first_use = {identity: time for time, identity in reversed(list(enumerate(used)))}
    layer_use: dict[str, float] = {}
    for name, tensor in tensors.items():
        layer = owner_of(name)
        layer_use[layer] = min(layer_use.get(layer, math.inf), first_use.get(id(tensor), math.inf))
    names = sorted(tensors, key=lambda name: layer_use[owner_of(name)])
    return {name: tuple(tensors[name].shape) for name in names}


def owner_of(name: str) -> str:
    return name.rpartition(".")[0]


class Pairing:
    """Raises `NoCounterpart` for a Keras layer whose weights fit none of the tensors that are left."""

    def __init__(self, fit: RecordedFit, shapes: dict[str, tuple[int, ...]], choices: Choices) -> None:
        self.choices = choices
        self.indices: dict[str, Indices] = {}  # for each of the port's tensors, in its shape
        self.names: dict[int, list[str]] = {}  # the port's tensors for each Keras layer
        self.options: dict[int, int] = {}  # how many ways there were to pair it
        self._fit = fit
        self._starts = np.cumsum([0, *(math.prod(weight.shape) for weight in fit.weights)])
        orders = Orders(fit, choices.junctions)
        free = dict(shapes)
        paired_weights: set[int] = set()
        for layer in dict.fromkeys(tap.layer for tap in fit.steps.taps):
            weights = [index for index in fit.layers[layer].weights if fit.weights[index].probe]
            weights = [index for index in weights if index not in paired_weights]  # layers may share them
            if not weights:
                continue
            ways = list(_ways_to_pair(self._arrangements(layer, weights, orders), free))
            if not ways:
                raise NoCounterpart(layer)
            chosen = ways[min(choices.layers.get(layer, 0), len(ways) - 1)]
            for name, indices in chosen.items():
                self.indices[name] = indices.reshape(free.pop(name))
            self.names[layer] = list(chosen)
            self.options[layer] = len(ways)
            paired_weights.update(weights)
        self.left_over = list(free)

    @torch.no_grad()
    def load(self, model: nn.Module, values: NDArray[Any]) -> None:
        """`values` are all of Keras's weights, flattened and joined, with a zero at the end for `ZERO`."""
        tensors = tensors_by_name(model)
        for name, indices in self.indices.items():
            tensors[name].copy_(torch.as_tensor(values[indices]))

    def as_in_keras(self, tensors: dict[str, Tensor | None]) -> list[NDArray[Any]]:
        """Each Keras weight, flattened, from the port's tensors of those names. It is NaN where one is None."""
        joined = np.full(self._starts[-1] + 1, np.nan, dtype=np.float32)
        for name, indices in self.indices.items():
            tensor = tensors[name]
            if tensor is not None:
                joined[indices] = tensor.detach().to_dense().numpy()
        return np.split(joined[:-1], self._starts[1:-1])

    @cached_property
    def holders(self) -> dict[int, str]:
        """For each Keras weight, the port's tensor that holds it."""
        holders: dict[int, str] = {}
        for layer, names in self.names.items():
            for weight, name in product(self._fit.layers[layer].weights, names):
                start, stop = self._starts[weight : weight + 2]
                if ((start <= self.indices[name]) & (self.indices[name] < stop)).any():
                    holders.setdefault(weight, name)
        return dict(sorted(holders.items()))

    @property
    def spare(self) -> list[str]:
        """The port's tensors that Keras lacks, and that have to stay zero."""
        return [name for name, indices in self.indices.items() if (indices == ZERO).all()]

    def _arrangements(self, layer: int, weights: list[int], orders: Orders) -> list[Arrays]:
        recorded = self._fit.layers[layer]
        layout = layout_of(recorded.kind, recorded.config)
        arrays = [
            np.arange(*self._starts[index : index + 2]).reshape(self._fit.weights[index].shape) for index in weights
        ]
        input_order = orders.of_input(layer)
        for place, axis in enumerate(layout.input_axes[: len(arrays)]):
            if input_order is not None and axis is not None and arrays[place].shape[axis] == len(input_order):
                arrays[place] = arrays[place].take(input_order, axis)
        output_order = orders.of_output(layer)
        if output_order is not None:
            arrays = [array.take(output_order, -1) for array in arrays]
        return layout.arrangements(arrays)


def _ways_to_pair(arrangements: list[Arrays], free: dict[str, tuple[int, ...]]) -> Iterator[dict[str, Indices]]:
    """Each way starts at some tensor, and takes the nearest ones after it that fit. Earlier starts come first."""
    names = list(free)
    for is_exact in (True, False):  # a dense layer may also be a convolution of size 1
        for start, arrays in product(range(len(names)), arrangements):
            shape, wanted = free[names[start]], arrays[0].shape
            if (shape == wanted) != is_exact or squeezed(shape) != squeezed(wanted):
                continue
            from_start = {name: free[name] for name in names[start:] + names[:start]}
            way = _take_fitting(arrays, from_start)
            if way:
                yield way


def _take_fitting(arrays: Arrays, shapes: dict[str, tuple[int, ...]]) -> dict[str, Indices] | None:
    way: dict[str, Indices] = {}
    for array in arrays:
        fitting = [name for name in shapes if name not in way and squeezed(shapes[name]) == squeezed(array.shape)]
        if way and (array == ZERO).all():  # a spare bias is in the same layer, or there is none
            fitting = [name for name in fitting if owner_of(name) == owner_of(list(way)[-1])]
        if not fitting:
            return None
        way[fitting[0]] = array
    return way
