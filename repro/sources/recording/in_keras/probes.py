"""The made-up values that both sides of a step check start from, and how both condense what they see.

Nothing large is stored: weights are drawn anew from a seed, and of a large tensor only a sample is kept. These
functions are part of the recording's format. NumPy promises that `RandomState` gives the same numbers in every release.
"""

from typing import Any, Dict, Iterable, List, Sequence, Tuple

import numpy as np

NDArray = Any  # NumPy's own type is too recent for the oldest environments

STEPS = 3
MOST_ROWS_IN_A_STEP = 16
SAMPLED_VALUES = 256
FINGERPRINT_VALUES = 33
QUANTILES = 201
SAMPLED_FEATURES = 128
ROWS_IN_A_BLOCK = 512  # so that the arrays on the way to the moments stay in the processor's cache
NORMAL_DRAW = 0.5  # what stands in for each draw from a unit normal, so that both sides add the same noise
OPTIMIZER_STEPS = 30


def probe_weight(index: int, shape: Sequence[int], centre: float, width: float) -> NDArray:
    """The values that the weight with this index starts from: uniform within `centre ± width`."""
    return (centre + np.random.RandomState(index).uniform(-width, width, tuple(shape))).astype("float32")


def sampled_positions(size: int, count: int = SAMPLED_VALUES) -> NDArray:
    """Which values of a flattened tensor are kept."""
    if size <= count:
        return np.arange(size)
    return np.unique(np.random.RandomState(0).randint(size, size=count))


def sample_of(values: NDArray) -> NDArray:
    flat = np.ravel(values)
    return flat[sampled_positions(flat.size)]


def order_statistics(values: NDArray, count: int = FINGERPRINT_VALUES) -> NDArray:
    """Evenly spaced values from the smallest to the largest. They are the same in whichever order the axes are."""
    ordered = np.sort(np.ravel(values))
    return ordered[np.linspace(0, ordered.size - 1, count).round().astype(int)]


def optimizer_problem() -> Tuple[NDArray, NDArray]:
    """The start of one weight with 24 values, and its gradient at each step.

    Gradients from 10 down to 1e-9 show every setting of an optimiser, from clipping to epsilon. Half of the values
    start at zero, where nothing rounds their updates away, and the others at 1, where weight decay shows.
    """
    sizes = np.tile(10.0 ** np.linspace(1, -9, 12), 2)
    gradients = sizes * (0.5 + np.random.RandomState(0).normal(size=(OPTIMIZER_STEPS, 24)))
    return np.repeat([0.0, 1.0], 12).astype("float32"), gradients.astype("float32")


def data_moments(inputs: List[NDArray], targets: List[NDArray], scale: float = 1) -> Dict[str, Tuple[NDArray, NDArray]]:
    """The mean and the standard deviation, over the rows, of some values that tell one data set from another.

    They do not depend on the order of the rows. "pairing" is how the inputs vary with the targets. The inputs count as
    divided by `scale`.
    """
    blocks = [slice(start, start + ROWS_IN_A_BLOCK) for start in range(0, len(inputs[0]), ROWS_IN_A_BLOCK)]
    x = [np.concatenate([_features(part[rows]) for part in inputs], axis=1) / scale for rows in blocks]
    y = [np.concatenate([_features(part[rows]) for part in targets], axis=1) for rows in blocks]
    of_inputs, of_targets = _with_squares(x), _with_squares(y)
    mean_x, mean_y = of_inputs[0][: x[0].shape[1]], of_targets[0][: y[0].shape[1]]
    mixture = np.random.RandomState(0).normal(size=len(mean_y))
    pairing = ((some_x - mean_x) * (some_y - mean_y).dot(mixture)[:, None] for some_x, some_y in zip(x, y))
    return {"inputs": of_inputs, "targets": of_targets, "pairing": _mean_and_std(pairing)}


def _with_squares(blocks: List[NDArray]) -> Tuple[NDArray, NDArray]:
    means, stds = zip(_mean_and_std(blocks), _mean_and_std(map(np.square, blocks)))
    return np.concatenate(means), np.concatenate(stds)


def _mean_and_std(blocks: Iterable[NDArray]) -> Tuple[NDArray, NDArray]:
    """Of each column, over the rows of all blocks."""
    counts, sums, squares = zip(*((len(rows), rows.sum(0), np.einsum("ij,ij->j", rows, rows)) for rows in blocks))
    mean = np.sum(sums, axis=0) / sum(counts)
    mean_square = np.sum(squares, axis=0) / sum(counts)
    return mean, np.sqrt(np.maximum(mean_square - np.square(mean), 0))


def _features(array: NDArray) -> NDArray:
    """Some of the values of each row, and the row's mean."""
    rows = np.reshape(array, (len(array), -1))
    positions = sampled_positions(rows.shape[1], SAMPLED_FEATURES)
    features = np.empty((len(rows), len(positions) + 1))
    features[:, :-1] = rows.take(positions, axis=1)
    features[:, -1] = rows.mean(1, dtype="float64")
    return features
