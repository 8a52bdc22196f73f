"""What the progress bars of some releases print in place of the true mean. docs/keras.md says which does what."""

import numpy as np
from numpy.typing import NDArray

from repro.measurements import Reading

EVALUATION_BATCH_SIZE = 32  # `evaluate` uses it whatever `fit` was given


def printed_by_bar(reading: Reading, batches: NDArray[np.float64], running_means: NDArray[np.float64]) -> float:
    """From the value of a metric in each batch, and its running mean after each batch."""
    true_mean = running_means[-1]
    match reading:
        case "mean of running means":  # the bar is drawn once more as the epoch ends, so the last counts twice
            return float((running_means.sum() + true_mean) / (len(running_means) + 1))
        case "mean of batch means":
            return float(batches.mean())
        case "mean of batch means but the last":  # the epoch's true mean stands in for the last batch
            return float((batches[:-1].sum() + true_mean) / len(batches))
        case "halfway to last batch":
            return float((true_mean + batches[-1]) / 2)
