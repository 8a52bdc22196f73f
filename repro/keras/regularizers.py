"""Keras's regularisers, for `keras.layer`. Any other function from a tensor to one number works too."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from repro.errors import unknown
from repro.keras.releases import Family

Regularizer = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class L1:
    """Adds `l1` times the sum of the absolute values to the loss."""

    l1: float = 0.01

    def __call__(self, values: Tensor) -> Tensor:
        return self.l1 * values.abs().sum()


@dataclass(frozen=True)
class L2:
    """Adds `l2` times the sum of the squares to the loss."""

    l2: float = 0.01

    def __call__(self, values: Tensor) -> Tensor:
        return self.l2 * values.square().sum()


@dataclass(frozen=True)
class L1L2:
    """Adds both penalties to the loss."""

    l1: float = 0.0
    l2: float = 0.0

    def __call__(self, values: Tensor) -> Tensor:
        return self.l1 * values.abs().sum() + self.l2 * values.square().sum()


@dataclass(frozen=True)
class l1_l2:
    """`L1L2`, but a factor that is left out is 0.01 before Keras 3."""

    l1: float | None = None
    l2: float | None = None


l1 = L1
l2 = L2
_BY_NAME: dict[str, Regularizer | l1_l2] = {"l1": L1(), "l2": L2(), "l1_l2": l1_l2(), "l1l2": L1L2()}


def resolved(given: str | Regularizer | l1_l2, family: Family) -> Regularizer:
    """The function that a name or a value stands for in this family of releases."""
    if isinstance(given, str):
        if given.lower() not in _BY_NAME:
            raise unknown("regulariser", given, _BY_NAME)
        given = _BY_NAME[given.lower()]
    if not isinstance(given, l1_l2):
        return given
    default = 0.0 if family is Family.KERAS_3 else 0.01
    return L1L2(default if given.l1 is None else given.l1, default if given.l2 is None else given.l2)
