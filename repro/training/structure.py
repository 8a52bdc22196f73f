"""The layer table and the data shapes of a fit, counted as Keras counts them."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from repro.data.batch import Values, mapped, tensors_of
from repro.data.sources import Source
from repro.hardware.arithmetic import keeping_random_state
from repro.keras.weights import counted_weights
from repro.measurements import Layer, Structure
from repro.training.assembly import Assembly
from repro.training.calls import Calls
from repro.training.network import Network


def structure_of(assembly: Assembly) -> Structure:
    """With several inputs, the shapes and the type of the data are those of the first."""
    inputs = assembly.example.inputs
    layers, shapes = _layer_table(assembly.network, inputs)
    weights = counted_weights(assembly.model)
    return Structure(
        layers=layers,
        shapes=sorted(shapes),
        trainable=sum(weight.numel() for weight in weights if weight.requires_grad),
        non_trainable=sum(weight.numel() for weight in weights if not weight.requires_grad),
        splits={name: _shape_of(source) for name, source in assembly.data.named.items()},
        dtype=str(tensors_of(inputs)[0].dtype).removeprefix("torch."),
        calls=_calls_in_training(assembly.network, inputs),
    )


def _shape_of(source: Source) -> tuple[int, ...]:
    first_input = tensors_of(source.preview.inputs)[0]
    return source.rows or len(first_input), *first_input.shape[1:]


def _layer_table(network: Network, inputs: Values) -> tuple[list[Layer], set[tuple[int, ...]]]:
    """A row for each call of a layer, and the shapes of all tensors in the forward pass.

    A weight counts once, in the first row that holds it. A layer ends after its children, so their weights are theirs.
    """
    layers: dict[str, Layer] = {}
    counted: set[Tensor] = set()

    def add_row(name: str, layer: nn.Module, _inputs: object, output: Any) -> None:
        if isinstance(output, tuple):
            output = output[0]
        shape = tuple(output.shape[1:]) if isinstance(output, Tensor) else None
        weights = set(counted_weights(layer)) - counted
        counted.update(weights)
        if name in layers:
            name = f"{name} #{len(layers)}"
        layers[name] = Layer(name, type(layer).__name__, shape, sum(weight.numel() for weight in weights))

    with ExitStack() as hooks, Calls() as seen:
        for name, layer in network.model.named_modules():
            if not list(layer.children()) or list(layer.parameters(recurse=False)):
                hooks.enter_context(layer.register_forward_hook(partial(add_row, name or "model")))
        network.predict(inputs)
    return list(layers.values()), seen.shapes


@torch.no_grad()
def _calls_in_training(network: Network, inputs: Values) -> list[str]:
    """A model may skip its dropout in evaluation. The pass leaves its state and the random generators as they were."""
    with ExitStack() as undo:
        undo.enter_context(keeping_random_state(network.device))
        for layer in network.model.modules():
            undo.callback(vars(layer).update, vars(layer).copy())  # its mode, and any counter of its own
            for name, buffer in layer.named_buffers(recurse=False):
                undo.callback(setattr, layer, name, buffer)
                setattr(layer, name, buffer.clone())
            layer.training = True  # a model's own `train` may count epochs
        calls = Calls()
        with calls:
            network(mapped(torch.clone, inputs))
    return calls.names
