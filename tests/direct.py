"""Train fits without a run around them, which is many times quicker for a few steps."""

import torch

from repro.training.assembly import Conditions
from repro.training.loop import load_data, train_fit


def train_all(*fits, keras):
    """Each fit continues the one before it."""
    trained = []
    for fit in fits:
        previous = trained[-1].assembly if trained else None
        data = load_data(fit, torch.device("cpu"))
        trained.append(train_fit(fit, data, 0, Conditions(keras=keras), previous=previous))
    return trained


def train(*fits, keras):
    """The curves of the last fit, by metric."""
    return train_all(*fits, keras=keras)[-1].measured.curves
