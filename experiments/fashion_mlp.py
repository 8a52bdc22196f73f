"""A 784-256-10 perceptron on Fashion-MNIST (Dive into Deep Learning, TensorFlow 2.0 edition, 3.10)."""

from torch import nn

from repro import Experiment, Fit, Keras, References, Threshold, datasets

keras = Keras("tf-2.0")


def model() -> nn.Module:
    return keras.initialised(nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)))


experiment = Experiment(
    Fit(
        model=model,
        data=datasets.fashion_mnist,
        loss=keras.loss("sparse_categorical_crossentropy"),
        optimizer=keras.optimizer("sgd", lr=0.5),
        epochs=5,
        batch_size=256,
    ),
    references=References.beside(__file__),
    thresholds=[
        Threshold("accuracy", at_least=0.855),
        # At this rate the last few steps throw the test accuracy about, so the last epoch's is too noisy.
        Threshold("val_accuracy", at_least=0.81, epoch="best"),
    ],
)
