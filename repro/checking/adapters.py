"""Turn Keras's inputs and targets into the form that the port's data has, and back."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, permutations, product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from repro.data.batch import Values, mapped, tensors_of
from repro.sources.recording.format import Array

Shape = tuple[int, ...]
MOST_FORMS = 12
MOST_ASSIGNMENTS = math.factorial(6)


@dataclass(frozen=True)
class Adapter:
    """For one of the port's tensors. Shapes leave out the batch axis."""

    source: int  # which of Keras's arrays it is
    keras_shape: Shape
    port_shape: Shape
    moves_channels_first: bool = False
    classes: int = 0  # if one side has class numbers, and the other rows of this many zeros and ones
    factor: Any = 1.0  # the port's data is Keras's times this, plus the offset; its model has to make up for that
    offset: Any = 0.0
    columns: tuple[int, ...] = ()  # where the port's data has each of Keras's columns, if its model does not care

    def to_port(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.is_scaled:
            values = values * self.factor + self.offset
        if self.classes:
            values = self._recoded(values, self.keras_shape, self.port_shape)
        if self.moves_channels_first:
            values = np.moveaxis(values, -1, 1)
        return values.reshape(len(values), *self.port_shape)

    def to_keras(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.classes:
            values = self._recoded(values, self.port_shape, self.keras_shape)
        if self.moves_channels_first:
            values = np.moveaxis(values.reshape(len(values), self.keras_shape[-1], *self.keras_shape[:-1]), 1, -1)
        values = values.reshape(len(values), *self.keras_shape)
        if self.columns:
            values = values[:, self.columns]
        return (values - self.offset) / self.factor if self.is_scaled else values

    @property
    def is_scaled(self) -> bool:
        return bool(np.any(self.factor != 1) or np.any(self.offset != 0))

    def _recoded(self, values: NDArray[Any], shape: Shape, other_shape: Shape) -> NDArray[Any]:
        if math.prod(shape) > math.prod(other_shape):
            return np.asarray(values.argmax(-1))
        return np.asarray(values[..., None] == np.arange(self.classes), np.float32)


Form = tuple[Adapter, ...]  # one for each of the port's inputs, or of its targets


def forms_of(recorded: dict[str, Array], example: Values, *, are_targets: bool) -> list[Form]:
    """Each way in which the port's tensors can be Keras's arrays, the likeliest first."""
    shapes = [array.shape[1:] for array in recorded.values()]
    tensors = tensors_of(example)
    if len(tensors) != len(shapes):
        return []
    names = list(recorded)
    assignments: Iterator[tuple[int, ...]] = permutations(range(len(shapes)))
    if isinstance(example, dict) and example.keys() == recorded.keys():
        assignments = iter([tuple(names.index(name) for name in example)])
    forms: list[Form] = []
    for assignment in islice(assignments, MOST_ASSIGNMENTS):
        options = [
            _adapters(source, shapes[source], tuple(tensor.shape[1:]), are_targets)
            for source, tensor in zip(assignment, tensors, strict=True)
        ]
        forms += islice(product(*options), MOST_FORMS - len(forms))
    return forms


def in_port_form(form: Form, recorded: dict[str, Array], example: Values) -> Values:
    arrays = [array.values for array in recorded.values()]
    adapters = iter(form)

    def converted(like: Tensor) -> Tensor:
        adapter = next(adapters)
        tensor = torch.from_numpy(np.array(adapter.to_port(arrays[adapter.source]), order="C"))
        stays_whole = like.dtype == torch.int64 and tensor.eq(tensor.long()).all()
        return tensor.long() if stays_whole else tensor.float()

    return mapped(converted, example)


def in_keras_form(form: Form, arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
    by_source = {adapter.source: adapter.to_keras(array) for adapter, array in zip(form, arrays, strict=True)}
    return [by_source[source] for source in sorted(by_source)]


def rescaled(adapter: Adapter, keras: tuple[Any, Any], port: tuple[Any, Any]) -> Adapter:
    """So that two landmarks of Keras's data, such as its least and its greatest value, become the port's."""
    keras_span = np.asarray(keras[1] - keras[0])
    port_span = np.asarray(port[1] - port[0])
    varies = (keras_span != 0) & (port_span != 0)
    factor = np.where(varies, port_span / np.where(varies, keras_span, 1), 1)
    return replace(adapter, factor=factor, offset=port[0] - factor * keras[0])


def _adapters(source: int, keras: Shape, port: Shape, are_targets: bool) -> Iterator[Adapter]:
    plain = Adapter(source, keras, port)
    wide, narrow = sorted((keras, port), key=math.prod, reverse=True)
    if math.prod(keras) != math.prod(port):
        if are_targets and math.prod(wide[:-1]) == math.prod(narrow):
            yield replace(plain, classes=wide[-1])
        return
    one_is_flat = len(squeezed(keras)) <= 1 or len(squeezed(port)) <= 1
    if squeezed(keras) == squeezed(port) or one_is_flat:
        yield plain
    has_channels = len(squeezed(keras)) > 1 and keras[-1] > 1
    if has_channels and (one_is_flat or squeezed((keras[-1], *keras[:-1])) == squeezed(port)):
        yield replace(plain, moves_channels_first=True)


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
