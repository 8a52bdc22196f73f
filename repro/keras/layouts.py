"""How the weights of each Keras layer lie in torch's tensors.

The functions only move values about, so they work on arrays of indices as well as on weights. `ZERO` marks a value that
torch has and Keras lacks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]
ZERO = -1


@dataclass(frozen=True)
class Layout:
    arrangements: Callable[[Arrays], list[Arrays]]  # each way in which a port may hold them, the usual one first
    input_axes: tuple[int | None, ...] = ()  # for each weight, the axis that runs over the input's last axis
    keeps_order: bool = False  # each feature of the output belongs to the same feature of the input


def layout_of(kind: str, config: dict[str, Any]) -> Layout:
    """A layer of the source's own may hold its matrices either way round."""
    if kind in ("TimeDistributed", "Bidirectional") and "layer" in config:
        inner = layout_of(config["layer"]["class_name"], config["layer"]["config"])
        return inner if kind == "TimeDistributed" else _in_both_directions(inner)
    if kind == "RNN" and "cell" in config:
        return _one_after_another(cells_of(config))
    return _LAYOUTS.get(kind, Layout(_dense))


def cells_of(config: dict[str, Any]) -> list[dict[str, Any]]:
    """Those of Keras's layer `RNN`, which takes one or a stack of them."""
    return list(config["cell"]["config"].get("cells", [config["cell"]]))


def own_config(config: dict[str, Any]) -> dict[str, Any]:
    """The settings of the layer or the first cell that a wrapper holds."""
    if "layer" in config:
        return own_config(config["layer"]["config"])
    if "cell" in config:
        return dict(cells_of(config)[0]["config"])
    return config


def _as_they_are(weights: Arrays) -> list[Arrays]:
    return [weights]


def _dense(weights: Arrays) -> list[Arrays]:
    return [[weight.T for weight in weights], weights]


def _by_position(weights: Arrays) -> list[Arrays]:
    """A value for each position of the input, which may have its channels first."""
    return [weights, [np.moveaxis(weight, -1, 0) for weight in weights]]


def _convolution(weights: Arrays) -> list[Arrays]:
    """Also a transposed one, since both libraries swap its last two axes."""
    return [[_channels_first(weights[0]), *weights[1:]]]


def _depthwise(weights: Arrays) -> list[Arrays]:
    return [[_depthwise_kernel(weights[0]), *weights[1:]]]


def _separable(weights: Arrays) -> list[Arrays]:
    return [[_depthwise_kernel(weights[0]), _channels_first(weights[1]), *weights[2:]]]


def _channels_first(kernel: NDArray[Any]) -> NDArray[Any]:
    return np.moveaxis(kernel, (-1, -2), (0, 1))


def _depthwise_kernel(kernel: NDArray[Any]) -> NDArray[Any]:
    return _channels_first(kernel.reshape(*kernel.shape[:-2], 1, -1))


def _recurrent(weights: Arrays) -> list[Arrays]:
    """torch has two biases. Keras has one, except in a GRU with `reset_after`."""
    matrices = [weights[0].T, weights[1].T]
    if len(weights) == 2:
        return [matrices]
    bias = weights[2]
    if bias.ndim == 2:
        return [[*matrices, bias[0], bias[1]]]
    return [[*matrices, bias, np.full_like(bias, ZERO)], [*matrices, bias], weights]


def _lstm(weights: Arrays) -> list[Arrays]:
    """Both libraries have the gates input, forget, candidate, output. A hand-written cell may have any order."""
    return _with_gates(weights, list(permutations(range(4))))


def _gru(weights: Arrays) -> list[Arrays]:
    """Keras has the update gate first, and torch the reset gate."""
    return _with_gates(weights, list(permutations((1, 0, 2))))


def _with_gates(weights: Arrays, orders: list[tuple[int, ...]]) -> list[Arrays]:
    def reordered(weight: NDArray[Any], order: tuple[int, ...]) -> NDArray[Any]:
        gates = np.split(weight, len(order), axis=-1)
        return np.concatenate([gates[gate] for gate in order], axis=-1)

    arrangements = []
    for order in orders:
        arrangements += _recurrent([reordered(weight, order) for weight in weights])
    return arrangements


def _attention(weights: Arrays) -> list[Arrays]:
    """As four linear layers, or with the first three packed into one as `nn.MultiheadAttention` has them."""
    has_biases = len(weights) == 8
    kernels = weights[::2] if has_biases else weights
    matrices = [kernel.reshape(len(kernel), -1).T for kernel in kernels[:3]]
    matrices.append(kernels[3].reshape(-1, kernels[3].shape[-1]).T)
    biases = [bias.ravel() for bias in weights[1::2]] if has_biases else []
    separate = [part for index, matrix in enumerate(matrices) for part in (matrix, *biases[index : index + 1])]
    if len({matrix.shape for matrix in matrices[:3]}) > 1:
        return [separate]
    packed_biases = [np.concatenate(biases[:3])] if has_biases else []
    return [[np.concatenate(matrices[:3]), *packed_biases, matrices[3], *biases[3:]], separate]


def _one_after_another(cells: list[dict[str, Any]]) -> Layout:
    layouts = [layout_of(cell["class_name"].removesuffix("Cell"), cell["config"]) for cell in cells]
    if len(layouts) == 1:
        return layouts[0]

    def arrangements(weights: Arrays) -> list[Arrays]:
        each = len(weights) // len(layouts)
        parts = [layout.arrangements(weights[index * each :][:each]) for index, layout in enumerate(layouts)]
        return [[weight for part in alike for weight in part] for alike in zip(*parts, strict=False)]

    return Layout(arrangements, layouts[0].input_axes)


def _in_both_directions(inner: Layout) -> Layout:
    def arrangements(weights: Arrays) -> list[Arrays]:
        half = len(weights) // 2
        pairs = zip(inner.arrangements(weights[:half]), inner.arrangements(weights[half:]), strict=True)
        return [forwards + backwards for forwards, backwards in pairs]

    return Layout(arrangements, inner.input_axes * 2)


_NORMALISATION = Layout(_by_position, (-1, -1, -1, -1), keeps_order=True)
_LAYOUTS: dict[str, Layout] = {
    "Dense": Layout(_dense, (0,)),
    "Embedding": Layout(_as_they_are),
    "BatchNormalization": _NORMALISATION,
    "LayerNormalization": _NORMALISATION,
    "GroupNormalization": _NORMALISATION,
    "PReLU": _NORMALISATION,
    "SimpleRNN": Layout(_recurrent, (0, None, None)),
    "LSTM": Layout(_lstm, (0, None, None)),
    "GRU": Layout(_gru, (0, None, None)),
    "MultiHeadAttention": Layout(_attention),
}
for _rank in ("1D", "2D", "3D"):
    _LAYOUTS[f"Conv{_rank}"] = Layout(_convolution, (-2,))
    _LAYOUTS[f"Conv{_rank}Transpose"] = Layout(_convolution, (-1,))
    _LAYOUTS[f"DepthwiseConv{_rank}"] = Layout(_depthwise)
    _LAYOUTS[f"SeparableConv{_rank}"] = Layout(_separable)
