"""Kinds of small fit, as users' notebooks have them. `error_rates.py` judges each against other seeds of itself."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from repro import Data, Fit, Keras

keras = Keras("2.15")


@dataclass(frozen=True)
class Kind:
    fit: Fit
    rate: float


def held_out(x: NDArray[Any], y: NDArray[Any], rows: int) -> Data:
    return Data((x[:rows], y[:rows]), validation=(x[rows:], y[rows:]))


def table(split: int | None = 0) -> Data:
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 8))
    y = x[:, 0] + x[:, 1] * x[:, 2] + 0.5 * x[:, 3] + 0.7 * random.normal(size=300) > 0
    order = np.random.default_rng(split).permutation(300)
    return held_out(x[order], y[order], 224)


def amounts(scale: float = 1) -> Data:
    random = np.random.default_rng(1)
    x = random.normal(size=(320, 6))
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + 0.5 * x[:, 3] + 0.3 * random.normal(size=320)
    return held_out(x if scale == 1 else scale * (x + 3), y, 256)


def parity() -> Data:
    random = np.random.default_rng(2)
    x = random.choice([-1.0, 1.0], size=(320, 3)) + 0.15 * random.normal(size=(320, 3))
    return held_out(x, x.prod(1) > 0, 256)


def patterns() -> Data:
    random = np.random.default_rng(3)
    x = 1 / (1 + np.exp(-random.normal(size=(320, 3)) @ random.normal(size=(3, 16))))
    return held_out(x, x, 256)


def waves() -> Data:
    random = np.random.default_rng(4)
    series = np.sin(np.arange(250) / 4) + 0.1 * random.normal(size=250)
    windows = np.lib.stride_tricks.sliding_window_view(series, 11)
    return held_out(windows[:, :10, None], windows[:, 10], 192)


def prices() -> Data:
    random = np.random.default_rng(5)
    x = random.uniform(size=(320, 3))
    return held_out(x, 1 + x @ [2, 1, 0.5] + 0.1 * random.normal(size=320), 256)


def pulses() -> Data:
    random = np.random.default_rng(6)
    y = random.integers(3, size=320)
    x = np.sin(np.arange(16) * (1 + y[:, None]) / 3 + random.uniform(0, 6, size=(320, 1)))
    return held_out((x + 0.5 * random.normal(size=x.shape))[:, None], y, 256)


def clusters() -> Data:
    random = np.random.default_rng(7)
    y = random.integers(4, size=320)
    return held_out(random.normal(size=(4, 10))[y] + 1.5 * random.normal(size=(320, 10)), y, 256)


def sentences() -> Data:
    random = np.random.default_rng(8)
    words = random.integers(50, size=(320, 8))
    return held_out(words, random.normal(size=50)[words].sum(1) > 0, 256)


def perceptron(inputs: int, hidden: int, activation: type[nn.Module] = nn.ReLU) -> list[nn.Module]:
    return [nn.Linear(inputs, hidden), activation(), nn.Linear(hidden, 1)]


def kind(
    layers: Callable[[], list[nn.Module]],
    data: Callable[[], Data],
    loss: str,
    optimizer: str,
    rate: float,
    start: str = "glorot_uniform",
    **settings: Any,
) -> Kind:
    fit = Fit(
        model=lambda: keras.initialised(nn.Sequential(*layers()), start),
        data=data,
        loss=keras.loss(loss),
        optimizer=keras.optimizer(optimizer, learning_rate=rate),
        metrics=["mae" if loss == "mse" else "accuracy"],
        **settings,
    )
    return Kind(fit, rate)


BINARY = "binary_crossentropy"
SPARSE = "sparse_categorical_crossentropy"
TABULAR = kind(lambda: perceptron(8, 16), table, BINARY, "adam", 0.001, epochs=100)

# The rules were set on these.
KINDS = {
    "regression": kind(lambda: perceptron(6, 32), amounts, "mse", "adam", 0.003, epochs=30),
    "tabular": TABULAR,
    "unseeded split": replace(TABULAR, fit=replace(TABULAR.fit, data=lambda: table(split=None))),
    "short plateau": kind(lambda: perceptron(3, 8, nn.Tanh), parity, BINARY, "sgd", 0.25, epochs=50),
    "long plateau": kind(lambda: perceptron(3, 8, nn.Tanh), parity, BINARY, "sgd", 0.5, "random_normal", epochs=80),
}

# These were added afterwards, and led to one change: six spans for the controls.
KINDS |= {
    "early stopping": kind(
        lambda: perceptron(8, 16),
        table,
        BINARY,
        "adam",
        0.01,
        epochs=200,
        callbacks=[keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)],
    ),
    "autoencoder": kind(
        lambda: [nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 3), nn.Linear(3, 16), nn.Sigmoid()],
        patterns,
        "mse",
        "adam",
        0.003,
        epochs=25,
    ),
    "recurrent": kind(lambda: [keras.lstm(1, 12), nn.Linear(12, 1)], waves, "mse", "adam", 0.005, epochs=15),
    "some seeds never learn": kind(lambda: [*perceptron(3, 8), nn.ReLU()], prices, "mse", "adam", 0.005, epochs=25),
    "convolution with dropout": kind(
        lambda: [nn.Conv1d(1, 6, 5), nn.ReLU(), nn.MaxPool1d(3), nn.Flatten(), nn.Dropout(0.3), nn.Linear(24, 3)],
        pulses,
        SPARSE,
        "rmsprop",
        0.003,
        epochs=15,
    ),
    "unscaled inputs": kind(lambda: perceptron(6, 8), lambda: amounts(scale=100), "mse", "adam", 0.001, epochs=10),
}

# These were added last, and no rule has changed since.
KINDS |= {
    "batch normalisation": kind(
        lambda: [nn.Linear(10, 16), keras.batch_norm(16), nn.ReLU(), nn.Linear(16, 4)],
        clusters,
        SPARSE,
        "adam",
        0.003,
        epochs=12,
    ),
    "embedding": kind(
        lambda: [nn.Embedding(50, 4), nn.Flatten(), nn.Linear(32, 1)], sentences, BINARY, "rmsprop", 0.005, epochs=12
    ),
    "falling rate": kind(
        lambda: perceptron(3, 8, nn.Tanh), prices, "mse", "sgd", 0.02, epochs=15, schedule=lambda _, rate: 0.9 * rate
    ),
    "five epochs with class weights": kind(
        lambda: [nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 4)],
        clusters,
        SPARSE,
        "nadam",
        0.005,
        epochs=5,
        batch_size=16,
        class_weight={0: 1, 1: 1, 2: 2, 3: 4},
    ),
}
