"""How far float32 rounding can move a metric of a deterministic fit."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

EPSILON = torch.finfo(torch.float32).eps
ROUNDINGS_IN_A_METRIC = 4
PROBES = 16  # random projections of the outputs, which give a sensitivity to within about a fifth


class Rounding:
    """The rounding errors that training leaves in a model's weights, and what they do to a metric.

    An update rounds a weight in its own last place. It also carries the rounding of the outputs, which is that of
    their largest term: a bias near 0 that is added to 100 is known no better than 100 is. So each weight is uncertain
    by as much as it takes to move the outputs by their rounding. Over the steps, errors add up like a random walk.
    """

    def __init__(self, model: nn.Module, outputs: Callable[[], Tensor]) -> None:
        self._model = model
        self._weights: list[nn.Parameter] = []
        self._outputs = outputs
        self._sensitivities: list[Tensor] = []
        self._output_size = 0.0
        self._measured_at = -1

    def allowance(self, metric: Callable[[], Tensor], steps: int) -> float:
        """The change in `metric` when every weight moves, in the worst direction, by its error after `steps`."""
        weights = [weight for weight in self._model.parameters() if weight.requires_grad]
        # Sensitivities take many backward passes, and change slowly unless other weights begin to train.
        if steps > 2 * self._measured_at or list(map(id, weights)) != list(map(id, self._weights)):
            self._weights = weights
            self._measure_sensitivities()
            self._measured_at = steps
        value = metric().clone()  # it may be a view of a weight
        slopes = self._slopes(value) if value.requires_grad else self._weights
        with torch.no_grad():
            exact = [weight.clone() for weight in self._weights]
            error = (ROUNDINGS_IN_A_METRIC + math.sqrt(steps)) * EPSILON
            nudges = [(error * size).copysign(slope) for size, slope in zip(self._sizes(), slopes, strict=True)]
            change = 0.0
            for sign in (1, -1):
                for weight, start, nudge in zip(self._weights, exact, nudges, strict=True):
                    weight.copy_(start + sign * nudge)
                change = max(change, (metric() - value).abs().item())
            for weight, start in zip(self._weights, exact, strict=True):
                weight.copy_(start)
        return change + ROUNDINGS_IN_A_METRIC * EPSILON * abs(value.item())

    def _sizes(self) -> list[Tensor]:
        """For each weight, the size of number whose rounding it shares."""
        pairs = list(zip(self._weights, self._sensitivities, strict=True))
        terms = [(weight * sensitivity).abs().max().item() for weight, sensitivity in pairs]
        largest_term = max(self._output_size, *terms)
        # A weight that hardly moves the outputs gets small updates, and so hardly hears of their rounding.
        ceiling = max(weight.abs().max().item() for weight in self._weights)
        sizes = []
        for weight, sensitivity in pairs:
            from_outputs = torch.where(sensitivity > 0, largest_term / sensitivity, 0).clamp(max=ceiling)
            sizes.append(torch.maximum(weight.abs(), from_outputs))
        return sizes

    def _measure_sensitivities(self) -> None:
        """The root mean square, over the outputs, of their derivatives by each weight."""
        outputs = self._outputs()
        self._output_size = outputs.detach().double().square().mean().sqrt().item()
        squares = [torch.zeros_like(weight) for weight in self._weights]
        generator = torch.Generator().manual_seed(0)
        for _ in range(PROBES if outputs.requires_grad else 0):
            probe = torch.randn(outputs.shape, generator=generator).to(outputs)
            for total, slope in zip(squares, self._slopes((outputs * probe).sum()), strict=True):
                total += slope.square()
        self._sensitivities = [(total / (PROBES * outputs.numel())).sqrt() for total in squares]

    def _slopes(self, value: Tensor) -> list[Tensor]:
        return list(torch.autograd.grad(value, self._weights, retain_graph=True, materialize_grads=True))
