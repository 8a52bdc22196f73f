"""One weight descends a hand-written gradient (Sung Kim, DeepLearningZeroToAll, lab 03-2)."""

from functools import partial

from torch import Tensor, nn, optim

from repro import Experiment, Fit, References

xs = ys = [[1.0], [2.0], [3.0]]


def model() -> nn.Module:
    unit = nn.Linear(1, 1, bias=False)
    nn.init.constant_(unit.weight, 0.1579889)  # not printed: solved from the first step
    return unit


def gradient(unit: nn.Linear, x: Tensor, y: Tensor) -> list[Tensor]:
    """Half the gradient of the printed cost. With the whole of it, as autograd gives, this rate diverges."""
    return [((unit.weight * x - y) * x).mean()]


experiment = Experiment(
    Fit(
        model=model,
        data=(xs, ys),
        loss=nn.MSELoss(),
        gradient=gradient,
        optimizer=partial(optim.SGD, lr=0.3),
        epochs=21,
        watch={"W": lambda unit: unit.weight},
        loss_after_update=True,
    ),
    references=References.beside(__file__),
    deterministic=True,
)
