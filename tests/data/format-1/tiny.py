"""A small classifier. Version 0.1.0 wrote the references, the spread and the run beside this file."""

import torch
from torch import nn

from repro import Experiment, Fit, Keras, References

keras = Keras("3")


def data():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(400, 6, generator=generator)
    return x, x[:, 0] + x[:, 1] * x[:, 2] + 0.5 * torch.randn(400, generator=generator) > 0


def model():
    return keras.initialised(nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 1)))


experiment = Experiment(
    Fit(
        model=model,
        data=data,
        loss=keras.loss("binary_crossentropy"),
        optimizer=keras.optimizer("adam", lr=0.01),
        epochs=6,
        validation_split=0.25,
    ),
    references=References.beside(__file__),
)
