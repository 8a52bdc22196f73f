"""Keras's initialisers."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor, nn

from repro.errors import ReproError, unknown
from repro.keras.attention import Projection
from repro.keras.releases import Quirk, quirks_of
from repro.keras.roles import NORMALISATIONS, Part, Role, layers_in, parts_of, spare_biases

Initializer = str | Callable[[Tensor], object]  # a function fills torch's weight in place

_DEFAULTS = {
    Role.KERNEL: "glorot_uniform",
    Role.BIAS: "zeros",
    Role.RECURRENT: "orthogonal",
    Role.EMBEDDINGS: "random_uniform",
    Role.GAMMA: "ones",
    Role.BETA: "zeros",
}
_CUT_NORMAL_STD = 0.87962566103423978  # of a unit normal that is cut at ±2
_SCALED = [f"{scheme}_{shape}" for scheme in ("glorot", "he", "lecun") for shape in ("uniform", "normal")]
_OTHERS = ["random_uniform", "random_normal", "truncated_normal", "orthogonal", "zeros", "ones"]
_ALIASES = {"uniform": "random_uniform", "normal": "random_normal", "zero": "zeros", "one": "ones"}


def initialise_layers(model: nn.Module, kernel: str | None, release: str) -> None:
    """`kernel` reaches an embedding only if that is the model itself."""
    chosen = {}
    if kernel:
        chosen[Role.EMBEDDINGS if isinstance(model, nn.Embedding) else Role.KERNEL] = kernel
    for layer in layers_in(model):
        require_weights(layer)
        if not getattr(layer, "keras_initializer", False) and not isinstance(layer, NORMALISATIONS):
            initialise_layer(layer, chosen, release)


@torch.no_grad()
def initialise_layer(layer: nn.Module, chosen: Mapping[Role, Initializer], release: str) -> None:
    """The other weights get Keras's defaults, unless an earlier call has initialised them."""
    parts = parts_of(layer)
    if not parts:
        return
    initializers = chosen if hasattr(layer, "keras_initializer") else {**_DEFAULTS, **chosen}
    for part in parts:
        if part.role not in initializers:
            continue
        _fill(part, initializers[part.role], _fans(layer, part, release), release)
        if isinstance(layer, nn.LSTM | nn.LSTMCell) and part.role is Role.BIAS:
            part.weight.chunk(4)[1].fill_(1)  # the forget gate starts open
    for bias in spare_biases(layer):
        bias.zero_().requires_grad_(False)  # or their sum would learn twice as fast
    vars(layer)["keras_initializer"] = True


def start_with_defaults(layer: nn.Module, release: str) -> None:
    """A later `keras.initialised` may still choose other initialisers."""
    initialise_layer(layer, {}, release)
    vars(layer)["keras_initializer"] = False


@torch.no_grad()
def load_weights(module: nn.Module, file: Path) -> None:
    tensors = [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
    try:
        with np.load(file) as stored:
            arrays = list(stored.values())
    except (OSError, ValueError, BadZipFile) as error:
        raise ReproError(f"Cannot read the weights in {file} ({error}). Restore the file beside the port.") from None
    if [array.size for array in arrays] != [tensor.numel() for tensor in tensors]:
        raise ReproError(f"The weights in {file} do not fit this {type(module).__name__}. Give it its earlier sizes.")
    for tensor, array in zip(tensors, arrays, strict=True):
        tensor.copy_(torch.from_numpy(array).reshape(tensor.shape))
    for layer in module.modules():
        vars(layer)["keras_initializer"] = True


def require_weights(layer: nn.Module) -> None:
    if any(map(nn.parameter.is_lazy, layer.parameters(recurse=False))):
        raise ReproError(f"{type(layer).__name__} has no weights yet. Give the layer its input size.")


def _fans(layer: nn.Module, part: Part, release: str) -> tuple[int, int]:
    """Keras takes all axes but the last two for a convolution's window. Before 3.15 it does so in attention too."""
    shape = part.in_keras_layout.shape
    if len(shape) == 1:
        return shape[0], shape[0]
    is_projection = isinstance(layer, nn.MultiheadAttention | Projection) and part.role is Role.KERNEL
    if is_projection and Quirk.ATTENTION_HAS_FANS_OF_CONVOLUTION not in quirks_of(release):
        return part.weight.shape[1], part.weight.shape[0]
    window = math.prod(shape[:-2])
    return shape[-2] * window, shape[-1] * window


def _fill(part: Part, initializer: Initializer, fans: tuple[int, int], release: str) -> None:
    weight = part.weight
    if callable(initializer):
        initializer(weight)
        return
    match _ALIASES.get(initializer, initializer):
        case scaled if scaled in _SCALED:
            scheme, shape = scaled.split("_")
            fan_in, fan_out = fans
            std = math.sqrt({"glorot": 2 / (fan_in + fan_out), "he": 2 / fan_in, "lecun": 1 / fan_in}[scheme])
            if shape == "uniform":
                weight.uniform_(-math.sqrt(3) * std, math.sqrt(3) * std)
            elif Quirk.NORMALS_IGNORE_THE_CUT in quirks_of(release):
                _cut_normal(weight, std)
            else:
                _cut_normal(weight, std / _CUT_NORMAL_STD)
        case "random_uniform":
            weight.uniform_(-0.05, 0.05)
        case "random_normal":
            weight.normal_(std=0.05)
        case "truncated_normal":
            _cut_normal(weight, 0.05)
        case "orthogonal":
            nn.init.orthogonal_(weight)
        case "zeros":
            weight.zero_()
        case "ones":
            weight.fill_(1)
        case _:
            raise unknown("initialiser", str(initializer), _SCALED + _OTHERS)


def _cut_normal(weight: Tensor, std: float) -> None:
    nn.init.trunc_normal_(weight, std=std, a=-2 * std, b=2 * std)
