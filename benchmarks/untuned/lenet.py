"""LeNet-5 with torch's Adam on MNIST."""

from torch import nn, optim

from repro import Experiment, Fit, Threshold, datasets


def model() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.Tanh(), nn.AvgPool2d(2), nn.Conv2d(6, 16, 5), nn.Tanh(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(400, 120), nn.Tanh(), nn.Linear(120, 84), nn.Tanh(), nn.Linear(84, 10)),
    )


experiment = Experiment(
    Fit(model=model, data=datasets.mnist, loss=nn.CrossEntropyLoss(), optimizer=optim.Adam, epochs=2, batch_size=64),
    thresholds=[Threshold("val_accuracy", at_least=0.95)],
)
