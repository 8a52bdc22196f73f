"""Two straight lines by gradient descent (study notes on linear regression in TensorFlow 1)."""

from dataclasses import replace
from functools import partial

from torch import nn, optim

from repro import Experiment, Fit, References


def line(weight: float, bias: float) -> nn.Module:
    """The source draws its starts at random and does not print them. They are solved from the first step."""
    unit = nn.Linear(1, 1)
    nn.init.constant_(unit.weight, weight)
    nn.init.constant_(unit.bias, bias)
    return unit


through_origin = Fit(
    model=partial(line, -1.50947686, 1.51121024),
    data=([[1.0], [2.0], [3.0]], [[1.0], [2.0], [3.0]]),
    loss=nn.MSELoss(),
    optimizer=partial(optim.SGD, lr=0.01),
    epochs=2001,
    watch={"W": lambda unit: unit.weight, "b": lambda unit: unit.bias},
    loss_after_update=True,
)

with_offset = replace(
    through_origin,
    model=partial(line, 2.28559709, 1.71439001),
    data=([[1.0], [2.0], [3.0], [4.0], [5.0]], [[2.1], [3.1], [4.1], [5.1], [6.1]]),
    loss_after_update=False,  # this loop fetches the cost in the same call as the update
    predict=[[5.0], [2.5], [1.5], [3.5]],
)

experiment = Experiment(through_origin, with_offset, references=References.beside(__file__), deterministic=True)
