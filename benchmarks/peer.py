"""The peer: Keras 3 on TensorFlow. It runs in an environment of its own.

python peer.py hello_world|fashion_mlp|mnist_cnn [--xla]
"""

import gzip
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np

DATA = Path(__file__).parents[1] / "repro" / "datasets"
TUNING = {"jit_compile": True, "steps_per_execution": 100} if "--xla" in sys.argv else {}
layers = keras.layers


def split(name: str, part: str) -> tuple[Any, Any]:
    images, labels = (
        np.frombuffer(gzip.decompress((DATA / name / f"{part}-{file}-ubyte.gz").read_bytes()), np.uint8)
        for file in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 28, 28, 1) / np.float32(255), labels[8:]


def hello_world() -> object:
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1)])
    model.compile("sgd", "mse", **TUNING)
    x = np.arange(-1.0, 5.0)[:, None]
    model.fit(x, 2 * x - 1, epochs=500, verbose=0)
    return model.predict(np.array([[10.0]]), verbose=0)


def fashion_mlp() -> object:
    stack = [layers.Flatten(), layers.Dense(256, "relu"), layers.Dense(10, "softmax")]
    model = keras.Sequential([keras.Input((28, 28, 1)), *stack])
    model.compile(keras.optimizers.SGD(0.5), "sparse_categorical_crossentropy", metrics=["accuracy"], **TUNING)
    train, test = split("fashion-mnist", "train"), split("fashion-mnist", "t10k")
    return model.fit(*train, batch_size=256, epochs=5, validation_data=test, verbose=0).history


def mnist_cnn() -> object:
    stack = [layers.Conv2D(16, 3, activation="relu"), layers.Conv2D(32, 3, activation="relu"), layers.MaxPooling2D()]
    stack += [layers.Flatten(), layers.Dense(64, "relu"), layers.Dropout(0.5), layers.Dense(10, "softmax")]
    model = keras.Sequential([keras.Input((28, 28, 1)), *stack])
    model.compile(keras.optimizers.Adadelta(1.0), "sparse_categorical_crossentropy", metrics=["accuracy"], **TUNING)
    model.fit(*split("mnist", "train"), batch_size=1, verbose=0)
    return model.evaluate(*split("mnist", "t10k"), batch_size=500, verbose=0)  # one at a time would slow the peer


if __name__ == "__main__":
    print({work.__name__: work for work in (hello_world, fashion_mlp, mnist_cnn)}[sys.argv[1]]())
