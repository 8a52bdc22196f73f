"""The weights of a torch layer under Keras's names, and in Keras's layout."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from torch import Tensor, nn

from repro.keras.attention import Projection

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
KERNEL_LAYERS = (nn.Linear, *CONVOLUTIONS, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
RECURRENT_LAYERS = (nn.RNNBase, nn.RNNCellBase)
NORMALISATIONS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.LayerNorm, nn.GroupNorm)


class Role(StrEnum):
    KERNEL = "kernel"
    BIAS = "bias"
    RECURRENT = "recurrent"
    EMBEDDINGS = "embeddings"
    GAMMA = "gamma"
    BETA = "beta"


class Part(NamedTuple):
    """One weight of the Keras layer. Both tensors share their memory with the torch layer's parameter."""

    role: Role
    weight: Tensor
    in_keras_layout: Tensor


def layers_in(model: nn.Module) -> list[nn.Module]:
    """The model and all inside it. An attention layer's output projection is a part of that layer."""
    projections = {layer.out_proj for layer in model.modules() if isinstance(layer, nn.MultiheadAttention)}
    return [layer for layer in model.modules() if layer not in projections]


def parts_of(layer: nn.Module) -> list[Part]:
    if isinstance(layer, nn.Embedding):
        return _as_it_is(Role.EMBEDDINGS, layer.weight)
    if isinstance(layer, KERNEL_LAYERS):
        return [Part(Role.KERNEL, layer.weight, _kernel(layer, layer.weight)), *_as_it_is(Role.BIAS, layer.bias)]
    if isinstance(layer, NORMALISATIONS):
        return [*_as_it_is(Role.GAMMA, layer.weight), *_as_it_is(Role.BETA, layer.bias)]
    if isinstance(layer, RECURRENT_LAYERS):
        return list(_recurrent_parts(layer))
    if isinstance(layer, nn.MultiheadAttention):
        return list(_attention_parts(layer))
    return []


def spare_biases(layer: nn.Module) -> Iterator[nn.Parameter]:
    """torch's RNN and LSTM have two biases where Keras has one. So has a GRU without `reset_after`."""
    has_two_in_keras = isinstance(layer, nn.GRU | nn.GRUCell) and getattr(layer, "reset_after", True)
    if isinstance(layer, RECURRENT_LAYERS) and not has_two_in_keras:
        yield from (bias for name, bias in layer.named_parameters() if name.startswith("bias_hh"))


def _as_it_is(role: Role, weight: Tensor | None) -> list[Part]:
    return [] if weight is None else [Part(role, weight, weight)]


def _kernel(layer: nn.Module, weight: Tensor) -> Tensor:
    """The window's axes, and then torch's first two the other way round."""
    if isinstance(layer, Projection):
        return weight.t().view(layer.keras_shape)
    window = range(2, weight.dim())
    if isinstance(layer, CONVOLUTIONS) and layer.groups == layer.in_channels > 1:  # depthwise
        return weight[:, 0].unflatten(0, (layer.in_channels, -1)).permute(*window, 0, 1)  # type: ignore[no-any-return]
    return weight.permute(*window, 1, 0)


def _recurrent_parts(layer: nn.Module) -> Iterator[Part]:
    spare = set(spare_biases(layer))
    for name, weight in layer.named_parameters():
        if name.startswith("weight"):
            yield Part(Role.RECURRENT if name.startswith("weight_hh") else Role.KERNEL, weight, weight.t())
        elif weight not in spare:
            yield Part(Role.BIAS, weight, weight)


def _attention_parts(layer: nn.MultiheadAttention) -> Iterator[Part]:
    heads = layer.num_heads, layer.head_dim
    projections: list[Tensor] = [layer.q_proj_weight, layer.k_proj_weight, layer.v_proj_weight]
    if layer.in_proj_weight is not None:
        projections = list(layer.in_proj_weight.chunk(3))
    for weight in projections:
        yield Part(Role.KERNEL, weight, weight.t().view(-1, *heads))
    yield Part(Role.KERNEL, layer.out_proj.weight, layer.out_proj.weight.t().view(*heads, -1))
    if layer.in_proj_bias is not None:
        yield from (Part(Role.BIAS, bias, bias.view(heads)) for bias in layer.in_proj_bias.chunk(3))
    yield from _as_it_is(Role.BIAS, layer.out_proj.bias)
