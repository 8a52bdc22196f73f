"""A user's model, with what it takes to call it on the data."""

from functools import partial

import torch
from torch import Tensor, nn

from repro.data.batch import Values, joined, mapped, tensors_of
from repro.data.tensors import scaled
from repro.errors import ReproError
from repro.training.calls import Calls

# Evaluation may take larger batches than training, as far as the tensors of a forward pass stay this small.
MOST_SAMPLES_EVALUATED = 250
MOST_BYTES_EVALUATED = 2**27


class Network:
    """`example` holds the inputs of a few samples. Trying the model on them also gives lazy layers their weights."""

    def __init__(self, model: nn.Module, example: Values, scale: float, batch_size: int) -> None:
        if not isinstance(model, nn.Module):
            raise ReproError(f"model must return a torch.nn.Module, not {type(model).__name__}.")
        self.device = tensors_of(example)[0].device
        self.model = model.to(self.device)
        self.evaluation_batch_size = batch_size
        self._prepare = partial(scaled, scale=scale)
        if self._needs_features(example):
            self._prepare = partial(_as_features, scale=scale)
        self._prefer_channels_last(example)
        self.evaluation_batch_size = max(batch_size, self._samples_that_fit(example))

    def __call__(self, inputs: Values) -> Values:
        """A tuple of inputs becomes the positional arguments of `forward`, and a dict its keyword arguments."""
        inputs = self.prepared(inputs)
        if isinstance(inputs, Tensor):
            outputs = self.model(inputs)
        elif isinstance(inputs, tuple):
            outputs = self.model(*inputs)
        else:
            outputs = self.model(**inputs)
        return outputs if isinstance(outputs, Tensor) else _as_values(outputs)

    def prepared(self, inputs: Values) -> Values:
        """The inputs as the model gets them."""
        return mapped(self._prepare, inputs)

    @torch.no_grad()
    def predict(self, inputs: Values) -> Values:
        """The outputs in evaluation mode."""
        self.model.eval()
        size = self.evaluation_batch_size
        starts = range(0, len(tensors_of(inputs)[0]), size)
        return joined([self(_copy_of_rows(inputs, start, start + size)) for start in starts])

    def _needs_features(self, example: Values) -> bool:
        """Keras reads whole numbers as floats, and [N] as [N, 1]. A torch model may refuse them as they are."""
        if not any(tensor.dim() == 1 or tensor.dtype == torch.int64 for tensor in tensors_of(example)):
            return False
        try:
            self.predict(example)
        except (RuntimeError, IndexError, ValueError):
            return not any(isinstance(layer, nn.Embedding) for layer in self.model.modules())
        return False

    def _prefer_channels_last(self, example: Values) -> None:
        """Convolutions and pooling on a CPU are faster so, but a model that calls `view` on images cannot have it."""
        if self.device.type != "cpu" or not any(isinstance(layer, nn.Conv2d) for layer in self.model.modules()):
            return
        self.predict(example)  # lets the model's own errors through
        try:
            self.model.to(memory_format=torch.channels_last)
            self.predict(example)
        except RuntimeError:
            for weight in self.model.parameters():
                weight.data = weight.data.clone(memory_format=torch.contiguous_format)

    def _samples_that_fit(self, example: Values) -> int:
        calls = Calls()
        with calls:
            self.predict(example)
        if any("attention" in name for name in calls.names):
            return 0  # its scores grow with the square of a sequence's length, and no call returns them
        bytes_per_sample = max(calls.bytes // len(tensors_of(example)[0]), 1)
        return min(MOST_SAMPLES_EVALUATED, MOST_BYTES_EVALUATED // bytes_per_sample)


def _copy_of_rows(inputs: Values, start: int, stop: int) -> Values:
    """A model may change its inputs in place."""
    return mapped(lambda tensor: tensor[start:stop].clone(), inputs)


def _as_features(inputs: Tensor, scale: float) -> Tensor:
    if inputs.dim() == 1:
        inputs = inputs[:, None]
    return scaled(inputs, scale).float()


def _as_values(outputs: object) -> Values:
    several: Values | None = None
    if isinstance(outputs, dict):
        several = dict(outputs)
    elif isinstance(outputs, tuple | list):
        several = tuple(outputs)
    tensors = tensors_of(several)
    if several is None or not tensors or not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise ReproError(
            "The model must return a tensor, or a tuple or dict of tensors. "
            "A recurrent layer returns its state too, so take the first of its results."
        )
    return several
