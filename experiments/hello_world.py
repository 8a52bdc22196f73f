"""One linear unit learns y = 2x - 1 from six points (a Keras "Hello World of neural networks" notebook)."""

from torch import nn

from repro import Experiment, Fit, Keras, References

keras = Keras("2.4")

xs = [[-1.0], [0.0], [1.0], [2.0], [3.0], [4.0]]
ys = [-3.0, -1.0, 1.0, 3.0, 5.0, 7.0]


def model() -> nn.Module:
    unit = keras.initialised(nn.Linear(1, 1))
    nn.init.constant_(unit.weight, -0.04589)  # not printed: solved from the first losses
    return unit


experiment = Experiment(
    Fit(
        model=model,
        data=(xs, ys),
        loss=keras.loss("mean_squared_error"),
        optimizer=keras.optimizer("sgd"),
        epochs=500,
        predict=[[10.0]],
    ),
    references=References.beside(__file__),
    deterministic=True,
)
