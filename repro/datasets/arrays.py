"""Keras's functions that load and prepare arrays. This file imports only NumPy, so that it can be loaded alone."""

import gzip
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Pair = tuple[NDArray[Any], NDArray[Any]]


def load_mnist() -> tuple[Pair, Pair]:
    """`(x_train, y_train), (x_test, y_test)` as bytes, as `keras.datasets.mnist.load_data()` gives them."""
    return _read("mnist", "train"), _read("mnist", "t10k")


def load_fashion_mnist() -> tuple[Pair, Pair]:
    """`(x_train, y_train), (x_test, y_test)` as bytes, as `keras.datasets.fashion_mnist.load_data()` gives them."""
    return _read("fashion-mnist", "train"), _read("fashion-mnist", "t10k")


def _read(name: str, part: str) -> Pair:
    def values(file: str, header: int) -> NDArray[Any]:
        archive = Path(__file__).parent / name / f"{part}-{file}-ubyte.gz"
        return np.frombuffer(gzip.decompress(archive.read_bytes()), np.uint8, offset=header).copy()

    return values("images-idx3", header=16).reshape(-1, 28, 28), values("labels-idx1", header=8)


def to_categorical(y: ArrayLike, num_classes: int | None = None, dtype: DTypeLike = "float32") -> NDArray[Any]:
    """One-hot rows for class numbers. As in Keras, a last axis of length 1 is replaced."""
    labels = np.asarray(y).astype(np.int64)
    if labels.ndim > 1 and labels.shape[-1] == 1:
        labels = labels[..., 0]
    rows = np.zeros((*labels.shape, num_classes or labels.max() + 1), dtype)
    np.put_along_axis(rows, labels[..., None], 1, axis=-1)
    return rows


def normalize(x: Any, axis: int = -1, order: int = 2) -> Any:
    """Divide by the norm along an axis, as `keras.utils.normalize` does. Zeros stay zeros."""
    norms = np.linalg.norm(x, order, axis, keepdims=True)
    return x / np.where(norms == 0, 1, norms)


def pad_sequences(
    sequences: Sequence[Any],
    maxlen: int | None = None,
    dtype: DTypeLike = "int32",
    padding: Literal["pre", "post"] = "pre",
    truncating: Literal["pre", "post"] = "pre",
    value: float = 0,
) -> NDArray[Any]:
    """Fill up or cut the sequences to one length, as `keras.utils.pad_sequences` does."""
    length = max(map(len, sequences)) if maxlen is None else maxlen
    step_shape = next((np.shape(sequence)[1:] for sequence in sequences if len(sequence)), ())
    rows = np.full((len(sequences), length, *step_shape), value, dtype)
    for row, sequence in zip(rows, sequences, strict=True):
        if not len(sequence):
            continue
        kept = sequence[-length:] if truncating == "pre" else sequence[:length]
        start = length - len(kept) if padding == "pre" else 0
        row[start : start + len(kept)] = kept
    return rows
