"""The layers whose Keras behaviour no stock torch class has."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from repro.errors import ReproError
from repro.keras.releases import Quirk, quirks_of


class BatchNorm(nn.BatchNorm1d):
    """For inputs of any rank, channels first. The releases differ only in the moving averages that they keep."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def __init__(self, channels: int, momentum: float, epsilon: float, release: str) -> None:
        super().__init__(channels, eps=epsilon, momentum=1 - momentum)  # torch weighs the new batch, Keras the old
        self.quirks = quirks_of(release)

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
        kinds = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool1d, nn.AvgPool2d)
        if not isinstance(layer, kinds) or layer.padding not in (0, (0,), (0, 0), (0, 0, 0)):
            raise ReproError("keras.same takes a convolution or a pooling layer that has no padding of its own.")
        self.layer = layer

    def forward(self, input: Tensor) -> Tensor:
        axes = input.dim() - 2
        settings = (getattr(self.layer, name, 1) for name in ("kernel_size", "stride", "dilation"))
        per_axis = ((value,) * axes if isinstance(value, int) else value for value in settings)
        padding: list[int] = []
        for size, kernel, stride, dilation in zip(input.shape[2:], *per_axis, strict=True):
            total = max((math.ceil(size / stride) - 1) * stride + (kernel - 1) * dilation + 1 - size, 0)
            padding = [total // 2, total - total // 2, *padding]
        fill = -math.inf if isinstance(self.layer, nn.MaxPool1d | nn.MaxPool2d) else 0.0
        output: Tensor = self.layer(F.pad(input, padding, value=fill))
        if isinstance(self.layer, nn.AvgPool1d | nn.AvgPool2d):  # Keras averages over the real cells alone
            output = output / self.layer(F.pad(torch.ones_like(input[:1, :1]), padding))
        return output
