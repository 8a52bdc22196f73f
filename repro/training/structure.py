"""The layer table and the data shapes of a fit, counted as Keras counts them."""

import random
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repro.data import Splits
from repro.keras.initializers import spare_biases
from repro.measurements import Layer, Structure
from repro.training.calls import Calls
from repro.training.step import Step


def structure_of(step: Step, data: Splits) -> Structure:
    layers, shapes = _layer_table(step, data.train.inputs[:2])
    weights = _weights(step.model)
    splits = {"train": data.train, "val": data.val, "test": data.test}
    return Structure(
        layers=layers,
        shapes=sorted(shapes),
        trainable=sum(weight.numel() for weight in weights if weight.requires_grad),
        non_trainable=sum(weight.numel() for weight in weights if not weight.requires_grad),
        splits={name: tuple(split.inputs.shape) for name, split in splits.items() if split},
        dtype=str(data.train.inputs.dtype).removeprefix("torch."),
        calls=_calls_in_training(step, data.train.inputs[:2]),
    )


def _layer_table(step: Step, inputs: Tensor) -> tuple[list[Layer], set[tuple[int, ...]]]:
    """A row for each call of a layer, and the shapes of all tensors in the forward pass.

    A weight counts once, in the first row that holds it. A layer ends after its children, so their weights are theirs.
    """
    layers: dict[str, Layer] = {}
    counted: set[Tensor] = set()

    def add_row(name: str, layer: nn.Module, _inputs: object, output: Any) -> None:
        if isinstance(output, tuple):
            output = output[0]
        shape = tuple(output.shape[1:]) if isinstance(output, Tensor) else None
        weights = set(_weights(layer)) - counted
        counted.update(weights)
        if name in layers:
            name = f"{name} #{len(layers)}"
        layers[name] = Layer(name, type(layer).__name__, shape, sum(weight.numel() for weight in weights))

    with ExitStack() as hooks, Calls() as seen:
        for name, layer in step.model.named_modules():
            if not list(layer.children()) or list(layer.parameters(recurse=False)):
                hooks.enter_context(layer.register_forward_hook(partial(add_row, name or "model")))
        step.outputs(inputs)
    return list(layers.values()), seen.shapes


@torch.no_grad()
def _calls_in_training(step: Step, inputs: Tensor) -> list[str]:
    """A model may skip its dropout in evaluation. The pass leaves its state and the random generators as they were."""
    inputs = step.scaled(inputs)
    with ExitStack() as undo:
        undo.enter_context(torch.random.fork_rng([inputs.device] if inputs.is_cuda else []))
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        for layer in step.model.modules():
            undo.callback(vars(layer).update, vars(layer).copy())  # its mode, and any counter of its own
            for name, buffer in layer.named_buffers(recurse=False):
                undo.callback(setattr, layer, name, buffer)
                setattr(layer, name, buffer.clone())
            layer.training = True  # a model's own `train` may count epochs
        calls = Calls()
        with calls:
            step.model(inputs)
    return calls.names


def _weights(model: nn.Module) -> list[Tensor]:
    """Keras counts BatchNorm's moving averages, and one bias for a recurrent layer."""
    spare = {bias for layer in model.modules() for bias in spare_biases(layer)}
    averages = [buffer for name, buffer in model.named_buffers() if name.endswith(("running_mean", "running_var"))]
    return [*(weight for weight in model.parameters() if weight not in spare), *averages]
