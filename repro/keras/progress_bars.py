"""What the progress bars of some releases print in place of the true mean. docs/keras.md says which does what."""

import numpy as np
from numpy.typing import NDArray

from repro.measurements import Reading

EVALUATION_BATCH_SIZE = 32  # `evaluate` uses it whatever `fit` was given


def printed_by_bar(reading: Reading, batches: NDArray[np.float64], running_means: NDArray[np.float64]) -> float:
    """From the value of a metric in each batch, and its running mean after each batch."""
    true_mean = running_means[-1]
    match reading:
        case Reading.RUNNING_MEANS:  # the bar is drawn once more as the epoch ends, so the last counts twice
            return float((running_means.sum() + true_mean) / (len(running_means) + 1))
        case Reading.BATCH_MEANS:
            return float(batches.mean())
        case Reading.BATCH_MEANS_BUT_LAST:  # the epoch's true mean stands in for the last batch
            return float((batches[:-1].sum() + true_mean) / len(batches))
        case Reading.HALFWAY_TO_LAST_BATCH:
            return float((true_mean + batches[-1]) / 2)
