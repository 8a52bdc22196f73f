"""Keras's initialisers, on torch's weight layout."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from repro.errors import ReproError, unknown
from repro.keras.releases import Family

KERNEL_LAYERS = (
    nn.Linear,
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
)
_CUT_NORMAL_STD = 0.87962566103423978  # of a unit normal that is cut at ±2
_SCALED = [f"{scheme}_{shape}" for scheme in ("glorot", "he", "lecun") for shape in ("uniform", "normal")]
_OTHERS = ["random_uniform", "random_normal", "truncated_normal", "orthogonal", "zeros", "ones"]


@torch.no_grad()
def initialise(weight: Tensor, name: str, family: Family) -> None:
    match {"uniform": "random_uniform", "normal": "random_normal"}.get(name, name):
        case scaled if scaled in _SCALED:
            scheme, shape = scaled.split("_")
            fan_in, fan_out = weight[0].numel(), weight[:, 0].numel()
            std = math.sqrt({"glorot": 2 / (fan_in + fan_out), "he": 2 / fan_in, "lecun": 1 / fan_in}[scheme])
            if shape == "uniform":
                weight.uniform_(-math.sqrt(3) * std, math.sqrt(3) * std)
            else:  # Keras 2.1 does not make up for the cut
                _cut_normal(weight, std if family is Family.KERAS_2_1 else std / _CUT_NORMAL_STD)
        case "random_uniform":
            weight.uniform_(-0.05, 0.05)
        case "random_normal":
            weight.normal_(std=0.05)
        case "truncated_normal":
            _cut_normal(weight, 0.05)
        case "orthogonal":
            nn.init.orthogonal_(weight)
        case "zeros" | "ones":
            weight.fill_(name == "ones")
        case _:
            raise unknown("initialiser", name, _SCALED + _OTHERS)


@torch.no_grad()
def initialise_layers(model: nn.Module, kernel: str | None, family: Family) -> None:
    for layer in model.modules():
        if hasattr(layer, "keras_initializer"):
            continue  # an inner call chose this layer's initialiser
        if any(map(nn.parameter.is_lazy, layer.parameters(recurse=False))):
            raise ReproError(f"{type(layer).__name__} has no weights to initialise yet. Give the layer its input size.")
        name = kernel or ("random_uniform" if isinstance(layer, nn.Embedding) else "glorot_uniform")
        if isinstance(layer, nn.Embedding):
            initialise(layer.weight, name, family)
        elif isinstance(layer, KERNEL_LAYERS):
            initialise(layer.weight, name, family)
            if layer.bias is not None:
                layer.bias.zero_()
        elif isinstance(layer, nn.RNNBase):
            _initialise_recurrent(layer, name, family)
        else:
            continue
        vars(layer)["keras_initializer"] = name


def spare_biases(layer: nn.Module) -> Iterator[nn.Parameter]:
    """torch's RNN and LSTM have two biases where Keras has one."""
    if isinstance(layer, nn.RNN | nn.LSTM):
        yield from (bias for name, bias in layer.named_parameters() if name.startswith("bias_hh"))


def _initialise_recurrent(layer: nn.RNNBase, kernel: str, family: Family) -> None:
    for name, weight in layer.named_parameters():
        initialise(weight, {"weight_ih": kernel, "weight_hh": "orthogonal"}.get(name[:9], "zeros"), family)
        if isinstance(layer, nn.LSTM) and name.startswith("bias_ih"):
            weight.chunk(4)[1].fill_(1)  # the forget gate starts open
    for bias in spare_biases(layer):
        bias.requires_grad_(False)  # or their sum would learn twice as fast


def _cut_normal(weight: Tensor, std: float) -> None:
    nn.init.trunc_normal_(weight, std=std, a=-2 * std, b=2 * std)
