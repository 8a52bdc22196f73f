"""A table's columns in another order are the same data to a dense layer, as after another way of one-hot encoding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from repro.checking.adapters import Form
from repro.sources.recording.format import RecordedFit, RecordedSplit
from repro.sources.recording.in_keras.probes import SAMPLED_FEATURES


def order_is_free(fit: RecordedFit, form: Form) -> bool:
    """The input is one table, the recording has the moments of each column, and only dense layers read it."""
    if len(form) > 1 or len(form[0].keras_shape) > 1 or form[0].is_scaled:
        return False
    readers = {fit.layers[tap.layer].kind for tap in fit.steps.taps if -1 in tap.sources}
    return readers == {"Dense"} and 1 < sum(form[0].keras_shape) <= SAMPLED_FEATURES


def likeliest_order(recorded: RecordedSplit, means: dict[str, NDArray[Any]]) -> tuple[int, ...]:
    """For each of the source's columns, the one of the port's that has the nearest moments."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    theirs = _by_column({group: mean.values for group, (mean, _) in recorded.moments.items()})
    stds = _by_column({group: std.values for group, (_, std) in recorded.moments.items()})
    errors = (theirs[:, None] - _by_column(means)) / np.maximum(stds[:, None], 1e-6)
    _, order = linear_sum_assignment(np.nan_to_num(np.square(errors).sum(-1)))
    return tuple(order.tolist())


def _by_column(moments: dict[str, NDArray[Any]]) -> NDArray[Any]:
    """A row for each column: its mean, its mean square, and its covariance with the targets."""
    with_row_means = np.stack([*np.split(moments["inputs"], 2), moments["pairing"]], axis=1)
    return with_row_means[:-1].astype(np.float64)
