"""The layer table and the data shapes of a fit, counted as Keras counts them."""

import random
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from repro.data import Splits
from repro.keras.initializers import spare_biases
from repro.measurements import Layer, Structure
from repro.training.step import Step


def structure_of(step: Step, data: Splits) -> Structure:
    layers: dict[str, Layer] = {}

    def note(name: str, layer: nn.Module, _inputs: object, output: Any) -> None:
        output = output[0] if isinstance(output, tuple) else output
        shape = tuple(output.shape[1:]) if isinstance(output, Tensor) else None
        params = sum(weight.numel() for weight in _weights(layer))
        # A layer that is called twice has two rows, and its weights count once.
        row, params = (name, params) if name not in layers else (f"{name} #{len(layers)}", 0)
        layers[row] = Layer(row, type(layer).__name__, shape, params)

    with ExitStack() as hooks, Calls() as seen:
        for name, layer in step.model.named_modules():
            if not list(layer.children()) or list(layer.parameters(recurse=False)):
                hooks.enter_context(layer.register_forward_hook(partial(note, name or "model")))
        step.outputs(data.train.inputs[:2])
    weights = _weights(step.model)
    splits = {"train": data.train, "val": data.val, "test": data.test}
    return Structure(
        layers=list(layers.values()),
        shapes=sorted(seen.shapes),
        trainable=sum(weight.numel() for weight in weights if weight.requires_grad),
        non_trainable=sum(weight.numel() for weight in weights if not weight.requires_grad),
        splits={name: tuple(split.inputs.shape) for name, split in splits.items() if split},
        dtype=str(data.train.inputs.dtype).removeprefix("torch."),
        calls=_calls_in_training(step, data.train.inputs[:2]),
    )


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
        step.model.train()
        calls = Calls()
        with calls:
            step.model(inputs)
    return calls.names


def _weights(model: nn.Module) -> list[Tensor]:
    """Keras counts BatchNorm's moving averages, and one bias for a recurrent layer."""
    spare = {bias for layer in model.modules() for bias in spare_biases(layer)}
    averages = [buffer for name, buffer in model.named_buffers() if name.endswith(("running_mean", "running_var"))]
    return [*(weight for weight in model.parameters() if weight not in spare), *averages]


class Calls(TorchFunctionMode):
    """Notes the torch functions that are called, in order, and the shapes of their results."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []
        self.shapes: set[tuple[int, ...]] = set()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for tensor in result if isinstance(result, tuple) else [result]:
            if isinstance(tensor, Tensor):
                self.names.append(getattr(func, "__name__", ""))
                self.shapes.add(tuple(tensor.shape[1:]))
        return result
