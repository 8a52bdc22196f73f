"""A small convolutional network on MNIST, one sample at a time (a 2018 course notebook)."""

from torch import nn

from repro import Experiment, Fit, Keras, References, Threshold, datasets

keras = Keras("2.1.6")  # its Adadelta has a rate of 1.0, and its cross-entropy clips


def model() -> nn.Module:
    return keras.initialised(
        nn.Sequential(
            nn.Conv2d(1, 16, 3),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(32 * 12 * 12, 64),
            nn.ReLU(),
            nn.Dropout(0.5),
            nn.Linear(64, 10),
        )
    )


experiment = Experiment(
    Fit(
        model=model,
        data=datasets.mnist,
        loss=keras.loss("categorical_crossentropy"),
        optimizer=keras.optimizer("adadelta"),
        epochs=1,
        batch_size=1,
    ),
    references=References.beside(__file__),
    thresholds=[Threshold("val_accuracy", at_least=0.95)],
)
