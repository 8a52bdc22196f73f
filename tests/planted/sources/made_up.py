"""The data of the sources, which their ports share."""

import numpy as np


def clusters(rows=400):
    random = np.random.default_rng(0)
    labels = random.choice(3, rows, p=[0.5, 0.3, 0.2])
    inputs = random.normal(size=(rows, 6)) + random.normal(size=(3, 6))[labels]
    return inputs.astype("float32"), labels


def pictures(rows=160):
    """Bytes, with three channels last. The label says which channel is brighter at the top."""
    random = np.random.default_rng(1)
    labels = random.integers(3, size=rows)
    images = random.integers(128, size=(rows, 8, 8, 3))
    images[np.arange(rows), :4, :, labels] += 120
    return images.astype("uint8"), labels


def sentences(rows=200):
    tokens = np.random.default_rng(2).integers(20, size=(rows, 7))
    return tokens, (tokens.mean(1) > 9.5).astype("float32")


def windows(rows=200):
    """Six steps of two noisy waves, and the next value of the first."""
    time = np.arange(rows + 6)
    waves = np.stack([np.sin(time / 3), np.cos(time / 5)], axis=1)
    waves = (waves + np.random.default_rng(3).normal(0, 0.1, waves.shape)).astype("float32")
    return np.stack([waves[start : start + 6] for start in range(rows)]), waves[6:, :1]


def houses(rows=240):
    """Two tables, a price, and whether the house was sold."""
    random = np.random.default_rng(4)
    rooms, area = random.normal(size=(rows, 4)), random.normal(1, 2, size=(rows, 3))
    price = rooms[:, :1] + 0.5 * area[:, 1:2]
    sold = rooms[:, 1:2] + area[:, :1] > 1
    return [array.astype("float32") for array in (rooms, area, price, sold)]
