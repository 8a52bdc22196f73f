"""The layer table and the data shapes of a fit, counted as Keras counts them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from repro.data.batch import Values, mapped, tensors_of
from repro.data.sources import Source
from repro.hardware.arithmetic import keeping_random_state
from repro.keras.roles import RECURRENT_LAYERS
from repro.keras.weights import counted_weights
from repro.measurements import Layer, Structure
from repro.training.assembly import Assembly
from repro.training.forward_pass import ForwardPass
from repro.training.network import Network

# The trial batch has an unusual size, by which its axis can be told in any layout: the first that memory allows.
_TRIAL_SIZES = (11, 7, 5, 3)
_CUTS = ("getitem", "narrow", "slice", "select", "split", "pad")


def structure_of(assembly: Assembly) -> Structure:
    """With several inputs, the shapes and the type of the data are those of the first."""
    network = assembly.network
    samples = next((size for size in _TRIAL_SIZES if size <= network.evaluation_batch_size), 2)
    inputs = mapped(lambda tensor: tensor[torch.arange(samples) % len(tensor)], assembly.example.inputs)
    table = _LayerTable(samples)
    with table.watching(network.model):
        evaluation, _ = _try_out(network, inputs, training=False)
    training, outputs = _try_out(network, inputs, training=True)  # a model may skip its dropout in evaluation
    final_calls = training.final_calls(outputs)
    weights = counted_weights(assembly.model)
    return Structure(
        layers=list(table.rows.values()),
        shapes=sorted({_of_one_sample(shape, samples) for call in evaluation.calls for shape in call.result_shapes}),
        trainable=sum(weight.numel() for weight in weights if weight.requires_grad),
        non_trainable=sum(weight.numel() for weight in weights if not weight.requires_grad),
        splits={name: _shape_of(source) for name, source in assembly.data.named.items()},
        dtype=str(tensors_of(inputs)[0].dtype).removeprefix("torch."),
        calls=[effect for call in training.calls if call not in final_calls for effect in call.effects],
        final_calls=[effect for call in training.calls if call in final_calls for effect in call.effects],
        cuts=sorted(set(_cuts(evaluation, samples))),
        composite=table.composite,
        stepwise=table.repeats_weights or any("pack_padded_sequence" in call.effects for call in evaluation.calls),
        outputs=len(tensors_of(outputs)),
        uncounted=list(_uncounted_splits(assembly)),
    )


class _LayerTable:
    """A row for each call of a layer.

    A weight counts once, in the first row that holds it. A layer ends after its children, so their weights are theirs.
    """

    def __init__(self, samples: int) -> None:
        self._samples = samples
        self.rows: dict[str, Layer] = {}
        self.composite: list[str] = []
        self.repeats_weights = False
        self._counted: set[Tensor] = set()

    @contextmanager
    def watching(self, model: nn.Module) -> Iterator[None]:
        with ExitStack() as hooks:
            for name, layer in model.named_modules():
                if not isinstance(layer, torch.jit.ScriptModule):  # which takes no hooks
                    hooks.enter_context(layer.register_forward_hook(partial(self._add_row, name or "model")))
            yield
        if not self.rows:
            self._add_row("model", model, None, None)

    def _add_row(self, name: str, layer: nn.Module, _inputs: object, output: Any) -> None:
        weights = set(counted_weights(layer))
        new_weights = weights - self._counted
        has_children = bool(list(layer.children()))
        if has_children and not new_weights:
            return
        self._counted |= new_weights
        if name in self.rows:
            name = f"{name} #{len(self.rows)}"
            self.repeats_weights |= bool(weights)
        is_users_own = not type(layer).__module__.startswith(("torch.nn.", "repro."))
        if new_weights and (has_children or is_users_own or isinstance(layer, RECURRENT_LAYERS)):
            self.composite.append(name)
        if isinstance(output, tuple):
            output = output[0]
        shape = _of_one_sample(tuple(output.shape), self._samples) if isinstance(output, Tensor) else None
        self.rows[name] = Layer(name, type(layer).__name__, shape, sum(weight.numel() for weight in new_weights))


@torch.no_grad()
def _try_out(network: Network, inputs: Values, training: bool) -> tuple[ForwardPass, Values]:
    """One forward pass, which leaves the model's state and the random generators as they were."""
    model = network.model
    inputs = mapped(torch.clone, inputs)  # a model may change them in place
    with ExitStack() as undo:
        undo.enter_context(keeping_random_state(network.device))
        for layer in model.modules():
            undo.callback(vars(layer).update, vars(layer).copy())  # any counter of its own
            undo.callback(setattr, layer, "training", layer.training)
            for name, buffer in layer.named_buffers(recurse=False):
                undo.callback(setattr, layer, name, buffer)
                setattr(layer, name, buffer.clone())
            for weight in layer.parameters(recurse=False):
                if not weight.requires_grad:  # a layer may keep a moving average in it
                    undo.callback(setattr, weight, "data", weight.data)
                    weight.data = weight.data.clone()
            layer.training = training  # a model's own `train` may count epochs
        forward_pass = ForwardPass([*model.parameters(), *counted_weights(model)])
        with forward_pass.watching():
            outputs = network(inputs)
    return forward_pass, outputs


def _of_one_sample(shape: tuple[int, ...], samples: int) -> tuple[int, ...]:
    """Without the batch axis, which may come after the time axis or be folded into it."""
    if samples in shape[:2]:
        axis = shape.index(samples)
        return shape[:axis] + shape[axis + 1 :]
    if shape and shape[0] % samples == 0:
        return (shape[0] // samples, *shape[1:])
    return shape[1:]


def _cuts(forward_pass: ForwardPass, samples: int) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    for call in forward_pass.calls:
        if any(effect in _CUTS for effect in call.effects):
            yield _of_one_sample(call.argument_shape, samples), _of_one_sample(call.result_shapes[0], samples)


def _shape_of(source: Source) -> tuple[int, ...]:
    first_input = tensors_of(source.preview.inputs)[0]
    return source.rows or len(first_input), *first_input.shape[1:]


def _uncounted_splits(assembly: Assembly) -> Iterator[str]:
    """Streams of which an epoch reads only a part."""
    data, fit = assembly.data, assembly.fit
    for name, source in data.named.items():
        is_limited = (source is data.train and fit.steps_per_epoch) or (source is data.val and fit.validation_steps)
        if source.rows is None and is_limited:
            yield name
