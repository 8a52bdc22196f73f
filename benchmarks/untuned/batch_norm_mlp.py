"""A perceptron with BatchNorm on Fashion-MNIST."""

from functools import partial

from torch import nn, optim

from repro import Experiment, Fit, Threshold, datasets


def model() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 10))


experiment = Experiment(
    Fit(
        model=model,
        data=datasets.fashion_mnist,
        loss=nn.CrossEntropyLoss(),
        optimizer=partial(optim.SGD, lr=0.01, momentum=0.9),
        epochs=5,
    ),
    thresholds=[Threshold("val_accuracy", at_least=0.8)],
)
