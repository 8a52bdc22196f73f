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


def module(
    *,
    top="",
    inputs="torch.randn(200, 3)",
    noise="0.1",
    in_model="pass",
    width="8",
    loss="mse",
    fit="epochs=4",
    judged_by='thresholds=[Threshold("loss", at_most=2)]',
    definition="experiment = Experiment",
):
    """The text of a file with a small random regression. Each argument is a piece of its code."""
    return f"""
import torch
from torch import nn
from repro import Data, Experiment, Fit, Keras, References, Threshold
{top}
keras = Keras("3")

def data():
    x = {inputs}
    return Data((x, x.sum(1) + {noise} * torch.randn(200)))

def model():
    {in_model}
    return keras.initialised(nn.Sequential(nn.Linear(3, {width}), nn.Tanh(), nn.Dropout(0.1), nn.Linear({width}, 1)))

{definition}(
    Fit(model=model, data=data, loss=keras.loss("{loss}"), optimizer=keras.optimizer("sgd", lr=0.05), {fit},
        validation_split=0.2),
    {judged_by},
)
"""
