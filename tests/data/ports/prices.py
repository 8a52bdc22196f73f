"""A PyTorch port of prices.ipynb."""

import numpy as np
from torch import nn

from repro import Data, Experiment, Fit, Keras, References

keras = Keras("3.16")


def model():
    first = keras.initialised(nn.Linear(8, 48), "he_normal")
    rest = nn.ELU(), nn.Linear(48, 24), nn.Tanh(), nn.Linear(24, 1)
    return keras.initialised(nn.Sequential(first, keras.batch_norm(48), *rest))


def data():
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 8))
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + 0.5 * x[:, 3] + 0.3 * random.normal(size=1500)
    return Data((x[:1200], y[:1200]), test=(x[1200:], y[1200:]))


fit = Fit(
    model=model,
    data=data,
    loss=keras.loss("huber"),
    optimizer=keras.optimizer("adam", learning_rate=0.01),
    epochs=25,
    validation_split=0.2,
    penalty=lambda model: 1e-3 * model[0].weight.square().sum(),
    schedule=lambda epoch, lr: lr * 0.9,
    metrics={"close": lambda outputs, targets: (targets - outputs[:, 0]).abs() < 0.5},
)
experiment = Experiment(fit, references=References.beside(__file__))
