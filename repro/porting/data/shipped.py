"""Recognise MNIST and Fashion-MNIST as `repro.datasets` gives them."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repro.porting.data.batching import is_plain
from repro.porting.data.splits import Splits, file_of
from repro.sources.printed.printout import Split
from repro.sources.recording.feeding import Feeding, Rows
from repro.sources.recording.format import RecordedFit
from repro.sources.recording.in_keras.datasets import read_part

FOLDER = Path(__file__).parents[2] / "datasets"

_ROWS = {"train": 60_000, "t10k": 10_000}
_PIXELS = 28 * 28
_CLASSES = 10


def shipped_set(fit: RecordedFit, feeding: Feeding, splits: Splits, test: Split | None) -> str | None:
    """The code for the set, if the fit does to it nothing but divide by 255, reshape, and encode the labels."""
    if test is Split.VALIDATION and feeding.validation_split:  # the set's own test data would be evaluated instead
        return None
    parts = {name: "train" if name == "train" else "t10k" for name in splits}
    if not all(_has_shape(fit, name, rows, parts[name]) for name, rows in splits.items()):
        return None
    for dataset in ("mnist", "fashion_mnist"):
        if all(_has_values(rows, dataset, parts[name]) for name, rows in splits.items()):
            return f"datasets.{dataset}"
    return None


def _has_shape(fit: RecordedFit, name: str, rows: Rows, part: str) -> bool:
    if len(rows.inputs) != 1 or len(rows.targets) != 1 or rows.weights or not is_plain(rows, name == "train"):
        return False
    if name == "test" and rows.steps:
        return False
    images, labels = rows.columns
    if images.divisor != 255 or images.shape[0] != _ROWS[part] or np.prod(images.shape[1:]) != _PIXELS:
        return False
    losses = [loss.kind.lower().replace("_", "") for loss in fit.losses if not loss.is_custom]
    if labels.shape[1:] == (_CLASSES,):
        only_accuracy = all(metric.kind in ("acc", "accuracy") and not metric.is_custom for metric in fit.metrics)
        return losses == ["categoricalcrossentropy"] and only_accuracy
    if labels.shape[1:] == (1,):
        return losses == ["sparsecategoricalcrossentropy"]
    return labels.shape[1:] == ()


def _has_values(rows: Rows, dataset: str, part: str) -> bool:
    images, labels = rows.columns
    expected = _shipped(dataset, part, "labels")
    if labels.shape[1:] == (_CLASSES,):
        expected = np.eye(_CLASSES)[expected]
    if labels.divisor == 255 or not np.array_equal(np.load(file_of(labels)).ravel(), expected.ravel()):
        return False
    return np.array_equal(np.load(file_of(images)).ravel(), _shipped(dataset, part, "images").ravel())


@cache
def _shipped(dataset: str, part: str, what: str) -> NDArray[Any]:
    return np.asarray(read_part(FOLDER / dataset.replace("_", "-"), part, what))
