"""The layers whose Keras behaviour no stock torch class has."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from repro.errors import ReproError, unknown
from repro.keras.attention import MultiHeadAttention as MultiHeadAttention
from repro.keras.releases import Quirk, quirks_of

_MERGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "concat": lambda first, second: torch.cat([first, second], -1),
    "sum": torch.add,
    "mul": torch.mul,
    "ave": lambda first, second: (first + second) / 2,
}
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class ChannelsFirst(nn.Module):
    """From Keras's layout, with the channels last, to that of torch's convolutions."""

    def forward(self, input: Tensor) -> Tensor:
        return input.movedim(-1, 1)


class ChannelsLast(nn.Module):
    """From the layout of torch's convolutions to Keras's."""

    def forward(self, input: Tensor) -> Tensor:
        return input.movedim(1, -1)


class Lambda(nn.Module):
    """A function as a layer."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, input: Tensor) -> Tensor:
        return self.function(input)


class NeverTraining(nn.Module):
    """A layer that stays in evaluation mode, as when a source calls it with `training=False`. Its weights do train."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = self.layer.eval()(input)
        return output


class RepeatVector(nn.Module):
    """From (batch, features) to (batch, count, features)."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, input: Tensor) -> Tensor:
        return input[:, None].repeat(1, self.count, 1)


class GaussianNoise(nn.Module):
    """Adds normal noise in training."""

    def __init__(self, stddev: float) -> None:
        super().__init__()
        self.stddev = stddev

    def forward(self, input: Tensor) -> Tensor:
        return input + self.stddev * torch.randn_like(input) if self.training else input


class GaussianDropout(nn.Module):
    """Multiplies by normal noise around 1 in training, with the variance of a dropout of that rate."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.stddev = math.sqrt(rate / (1 - rate))

    def forward(self, input: Tensor) -> Tensor:
        return input * (1 + self.stddev * torch.randn_like(input)) if self.training else input


class Normalization(nn.Module):
    """Keras's layer after `adapt`: it standardises by a fixed mean and variance, which broadcast over the input."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Any, variance: Any) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("std", torch.tensor(variance, dtype=torch.float32).sqrt().clamp(min=1e-7))

    def forward(self, input: Tensor) -> Tensor:
        return (input - self.mean) / self.std


class PReLU(nn.Module):
    """Keras's has a slope for each position and not only for each channel, and the slopes start at zero."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.zeros(shape))

    def forward(self, input: Tensor) -> Tensor:
        return input.relu() - self.alpha * (-input).relu()


class Bidirectional(nn.Module):
    """Two of Keras's recurrent layers, the second with `go_backwards=True`. It is called as they are."""

    def __init__(self, forwards: nn.Module, backwards: nn.Module, merge_mode: str | None = "concat") -> None:
        super().__init__()
        if merge_mode is not None and merge_mode not in _MERGES:
            raise unknown("merge_mode", merge_mode, _MERGES)
        self.forwards = forwards
        self.backwards = backwards
        self.merge_mode = merge_mode

    def forward(self, input: Tensor, initial_state: Sequence[Tensor] = (), *, mask: Tensor | None = None) -> Any:
        half = len(initial_state) // 2
        results = [
            self.forwards(input, initial_state[:half] or None, mask=mask),
            self.backwards(input, initial_state[half:] or None, mask=mask),
        ]
        (first, *first_state), (second, *second_state) = (
            result if isinstance(result, tuple) else (result,) for result in results
        )
        if self.forwards.return_sequences:
            second = second.flip(1)
            if mask is not None:  # unlike a layer on its own, which repeats its last output
                first, second = first * mask[..., None], second * mask[..., None]
        outputs = (first, second) if self.merge_mode is None else (_MERGES[self.merge_mode](first, second),)
        everything = (*outputs, *first_state, *second_state)
        return everything if len(everything) > 1 else everything[0]


class StackedRNN(nn.Module):
    """Keras's `RNN` with a list of cells. All layers but the last return sequences."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, input: Tensor, *, mask: Tensor | None = None) -> Tensor:
        for layer in self.layers:
            input = layer(input, mask=mask)
        return input


class BatchNorm(nn.BatchNorm1d):
    """For inputs of any rank, channels first. The releases differ only in the moving averages that they keep."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def __init__(self, channels: int, momentum: float, epsilon: float, center: bool, scale: bool, release: str) -> None:
        super().__init__(channels, eps=epsilon, momentum=1 - momentum)  # torch weighs the new batch, Keras the old
        self.quirks = quirks_of(release)
        if not center:
            self.register_parameter("bias", None)
        if not scale:
            self.register_parameter("weight", None)

    def _check_input_dim(self, input: Tensor) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        is_unbiased = input.dim() == 4 and Quirk.FUSED_VARIANCE_IS_UNBIASED in self.quirks
        is_corrected = Quirk.MOVING_VARIANCE_IS_CORRECTED in self.quirks
        if not self.training or (is_unbiased and not is_corrected):
            return super().forward(input)
        if not self.track_running_stats:
            return self._normalised(input)
        with torch.no_grad():
            variance, mean = torch.var_mean(input, [0, *range(2, input.dim())], correction=0)
            self.num_batches_tracked += 1
            share: Tensor | float = self.momentum
            count = input.numel() // self.num_features
            if is_unbiased and count > 1:
                variance *= count / (count - 1)
            if is_corrected:
                variance *= count / (count - 1 - self.eps)
            if Quirk.MOVING_AVERAGES_ARE_DEBIASED in self.quirks:
                share = self.momentum / (1 - (1 - self.momentum) ** self.num_batches_tracked.double()).float()
            self.running_mean += share * (mean - self.running_mean)
            self.running_var += share * (variance - self.running_var)
        return self._normalised(input)

    def _normalised(self, input: Tensor) -> Tensor:
        """Unlike F.batch_norm, this accepts a last batch of one sample, as Keras does."""
        return torch.batch_norm(input, self.weight, self.bias, None, None, True, 0.0, self.eps, True)


class SamePadding(nn.Module):
    """A convolution or a pooling with `padding="same"`, at any stride. An odd cell goes to the bottom and right."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        kinds = (nn.Conv1d, nn.Conv2d, nn.Conv3d, *_TRANSPOSED, nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool1d, nn.AvgPool2d)
        if not isinstance(layer, kinds) or layer.padding not in (0, (0,), (0, 0), (0, 0, 0)):
            raise ReproError("keras.same takes a convolution or a pooling layer that has no padding of its own.")
        self.layer = layer

    def forward(self, input: Tensor) -> Tensor:
        axes = input.dim() - 2
        settings = (getattr(self.layer, name, 1) for name in ("kernel_size", "stride", "dilation"))
        per_axis = ((value,) * axes if isinstance(value, int) else value for value in settings)
        if isinstance(self.layer, _TRANSPOSED):
            return _cut_to_multiple(self.layer(input), input, self.layer.stride)
        padding: list[int] = []
        for size, kernel, stride, dilation in zip(input.shape[2:], *per_axis, strict=True):
            total = max((math.ceil(size / stride) - 1) * stride + (kernel - 1) * dilation + 1 - size, 0)
            padding = [total // 2, total - total // 2, *padding]
        fill = -math.inf if isinstance(self.layer, nn.MaxPool1d | nn.MaxPool2d) else 0.0
        output: Tensor = self.layer(F.pad(input, padding, value=fill))
        if isinstance(self.layer, nn.AvgPool1d | nn.AvgPool2d):  # Keras averages over the real cells alone
            output = output / self.layer(F.pad(torch.ones_like(input[:1, :1]), padding))
        return output


def _cut_to_multiple(output: Tensor, input: Tensor, strides: Sequence[int]) -> Tensor:
    """A transposed convolution with `padding="same"` multiplies each size by its stride."""
    padding: list[int] = []
    for full, size, stride in zip(output.shape[2:], input.shape[2:], strides, strict=True):
        excess = full - size * stride
        if excess < 0:
            raise ReproError("This kernel is smaller than its stride. Leave out keras.same, and give output_padding.")
        padding = [-(excess // 2), excess // 2 - excess, *padding]
    return F.pad(output, padding)
