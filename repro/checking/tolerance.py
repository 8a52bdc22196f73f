"""How far two float32 computations of the same numbers can lie apart.

That depends on the model, so it is measured on it: the port is run again with every weight nudged by a few roundings.
Each nudge is tried in both directions, so that a ReLU which rounding could tip over does tip over in one of them.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

EPSILON = float(np.finfo(np.float32).eps)
NUDGE = 16 * EPSILON
NUDGED_PAIRS = 2
MARGIN = 4  # over the largest effect of a nudge, which is itself only a sample
LONG_SUM = 256 * EPSILON  # the rounding errors of 65,536 terms, added like a random walk


def nudges(size: int) -> Iterator[NDArray[np.float32]]:
    """Factors for so many weights."""
    for pair in range(NUDGED_PAIRS):
        directions = np.random.default_rng(pair).integers(2, size=size).astype(np.float32) * 2 - 1
        yield 1 + np.float32(NUDGE) * directions
        yield 1 - np.float32(NUDGE) * directions


def is_within_rounding(expected: ArrayLike, found: ArrayLike, nudged: Sequence[ArrayLike], floor: float = 0) -> bool:
    """`nudged` is what became of `found` under each nudge. `floor` is a further allowance for each value."""
    theirs, ours = _finite(expected), _finite(found)
    noise = max((float(np.linalg.norm(_finite(other) - ours)) for other in nudged), default=0.0)
    size = float(np.linalg.norm(np.nan_to_num(np.asarray(expected, np.float64), posinf=0, neginf=0)))
    allowed = MARGIN * noise + LONG_SUM * size + floor * math.sqrt(theirs.size)
    return bool(np.linalg.norm(theirs - ours) <= allowed)


def is_nearly(found: NDArray[Any] | None, expected: NDArray[Any]) -> bool:
    """In half of float32's digits. That only finds a tensor again, and does not pass it."""
    if found is None:
        return False
    return bool(np.abs(found - expected).max() <= math.sqrt(EPSILON) * np.abs(expected).max())


def _finite(values: ArrayLike) -> NDArray[np.float64]:
    """NaN on both sides is no difference, and NaN on one a huge one."""
    return np.nan_to_num(np.asarray(values, np.float64).ravel(), nan=1e100, posinf=1e100, neginf=-1e100)
