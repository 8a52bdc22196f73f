"""Keras's constraints, for `keras.layer`. Each gets a weight in Keras's layout, and returns its new values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from repro.errors import unknown

Constraint = Callable[[Tensor], Tensor]
_EPSILON = 1e-7


@dataclass(frozen=True)
class MaxNorm:
    """Limits the norm along `axis`. For a dense layer, axis 0 holds the weights that lead into one unit."""

    max_value: float = 2
    axis: int | Sequence[int] = 0

    def __call__(self, weight: Tensor) -> Tensor:
        norms = _norms(weight, self.axis)
        return weight * (norms.clamp(max=self.max_value) / (_EPSILON + norms))


@dataclass(frozen=True)
class MinMaxNorm:
    """Moves the norm along `axis` into a range, by the share `rate` of the way at each step."""

    min_value: float = 0.0
    max_value: float = 1.0
    rate: float = 1.0
    axis: int | Sequence[int] = 0

    def __call__(self, weight: Tensor) -> Tensor:
        norms = _norms(weight, self.axis)
        desired = self.rate * norms.clamp(self.min_value, self.max_value) + (1 - self.rate) * norms
        return weight * (desired / (_EPSILON + norms))


@dataclass(frozen=True)
class NonNeg:
    """Sets negative weights to zero."""

    def __call__(self, weight: Tensor) -> Tensor:
        return weight.clamp(min=0)


@dataclass(frozen=True)
class UnitNorm:
    """Scales the norm along `axis` to 1."""

    axis: int | Sequence[int] = 0

    def __call__(self, weight: Tensor) -> Tensor:
        return weight / (_EPSILON + _norms(weight, self.axis))


max_norm = MaxNorm
min_max_norm = MinMaxNorm
non_neg = NonNeg
unit_norm = UnitNorm
_BY_NAME: dict[str, Constraint] = {
    "maxnorm": MaxNorm(),
    "minmaxnorm": MinMaxNorm(),
    "nonneg": NonNeg(),
    "unitnorm": UnitNorm(),
}


def resolved(given: str | Constraint) -> Constraint:
    """The function that a name such as "max_norm" or "MaxNorm" stands for."""
    if not isinstance(given, str):
        return given
    name = given.lower().replace("_", "")
    if name not in _BY_NAME:
        raise unknown("constraint", given, _BY_NAME)
    return _BY_NAME[name]


def _norms(weight: Tensor, axis: int | Sequence[int]) -> Tensor:
    return weight.square().sum(axis if isinstance(axis, int) else tuple(axis), keepdim=True).sqrt()
