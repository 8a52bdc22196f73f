"""Build a small experiment from the few things that a test cares about."""

import torch
from torch import nn

import repro
from repro import Experiment, Fit, Keras

keras = Keras("2.15")
X = torch.linspace(-1, 1, 10)[:, None]
Y = 2 * X[:, 0] + 1
STILL = keras.optimizer("sgd", learning_rate=0.0)


def unit():
    """It gives its input, until it is trained."""
    return keras.initialised(nn.Linear(1, 1), "ones")


def fit(**changes):
    """One epoch of a line through ten points."""
    defaults = {"model": unit, "data": (X, Y), "loss": keras.loss("mse"), "optimizer": keras.optimizer("sgd")}
    return Fit(**defaults | changes)


def outcome(*fits, options=None, **description):
    """Of an experiment with these fits. `options` are those of `repro.run`."""
    return repro.run(Experiment(*fits, **description), **{"jobs": 1} | (options or {})).experiments[0]


def curves(*fits, **description):
    """By metric, for the last fit."""
    found = outcome(*fits, **description)
    assert found.curves, found.reason
    return {curve.metric: curve.median for curve in found.curves if curve.fit == len(fits)}
