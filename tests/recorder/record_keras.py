"""Record what the installed Keras does, for tests/test_keras.py. It runs under Python 3.6 and later.

python tests/recorder/record_keras.py tests/data/keras-3.json
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

try:
    import keras
except ImportError:
    from tensorflow import keras

VERSION = keras.__version__
OLDEST, MODERN = VERSION.startswith("2.1."), VERSION.startswith(("2.15", "3."))
random = np.random.RandomState(0)


def draw(*shape):
    return random.normal(size=shape).round(2)


def plain(values):
    values = np.asarray(values, dtype="float64")
    return np.reshape([float(f"{value:.8g}") for value in values.ravel()], values.shape).tolist()


def build(shape, *layers):
    first = keras.Input(shape) if MODERN else keras.layers.InputLayer(input_shape=shape)
    return keras.Sequential([first, *layers])


def optimizer(name, settings):
    classes = {key.lower(): value for key, value in vars(keras.optimizers).items() if isinstance(value, type)}
    return classes[name](**{"learning_rate" if key == "lr" and MODERN else key: v for key, v in settings.items()})


def fit(model, x, y, steps, callbacks=()):
    """One full batch a step, through `fit`: `train_on_batch` takes another route in TensorFlow 2.0."""
    weights = []
    note = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: weights.append(plain(model.get_weights()[0])))
    run = model.fit(x, y, batch_size=len(x), epochs=steps, shuffle=False, verbose=0, callbacks=[note, *callbacks])
    accuracy = run.history.get("accuracy") or run.history.get("acc") or []
    return {"loss": plain(run.history["loss"]), "accuracy": plain(accuracy), "kernel": weights}


def record_optimizers():
    # Gradients from 1 down to 1e-6 show on which side of the root epsilon stands.
    x, y = draw(8, 4) * [1, 1e-2, 1e-4, 1e-6], draw(8, 1)
    cases = [(name, {}) for name in ("sgd", "adam", "nadam", "rmsprop", "adadelta", "adagrad")]
    cases += [("sgd", {"momentum": 0.9}), ("sgd", {"momentum": 0.9, "nesterov": True}), ("adadelta", {"lr": 0.5})]
    cases += [("adam", {"lr": 0.05, "beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-4}), ("rmsprop", {"rho": 0.5})]
    if not OLDEST:
        cases += [("rmsprop", {"momentum": 0.8}), ("adagrad", {"initial_accumulator_value": 0.0})]
    if OLDEST or MODERN:
        cases += [("sgd", {"clipnorm": 0.05}), ("sgd", {"clipvalue": 0.01})]
    if MODERN:
        cases += [("adamw", {"lr": 0.1}), ("sgd", {"lr": 0.1, "weight_decay": 0.5})]
    else:
        cases += [("sgd", {"momentum": 0.9, "decay": 0.3}), ("adam", {"decay": 0.3}), ("rmsprop", {"decay": 0.3})]
    cases = [{"name": name, "settings": settings} for name, settings in cases]
    cases.append({"name": "sgd", "settings": {"momentum": 0.9}, "epoch_factor": 0.7})
    if not OLDEST:
        cases.append({"name": "sgd", "settings": {"momentum": 0.9}, "step_factor": 0.7})
    for case in cases:
        settings, callbacks = dict(case["settings"]), []
        if "epoch_factor" in case:
            callbacks = [keras.callbacks.LearningRateScheduler(lambda epoch, lr: float(lr) * 0.7)]
        if "step_factor" in case:
            settings["learning_rate"] = keras.optimizers.schedules.ExponentialDecay(0.01, 1, 0.7)
        model = build((4,), keras.layers.Dense(1, kernel_initializer="zeros"))
        model.compile(optimizer(case["name"], settings), "mse")
        case.update(fit(model, x, y, 12, callbacks))
    return {"x": plain(x), "y": plain(y), "cases": cases}


def record_losses():
    x, labels, cases = draw(16, 3), random.randint(3, size=16), []
    problems = [
        ("mean_squared_error", None, 1, draw(16), False),
        ("mean_absolute_error", None, 2, draw(16, 2), False),
        ("binary_crossentropy", "sigmoid", 1, labels % 2, False),
        ("categorical_crossentropy", "softmax", 3, np.eye(3)[labels], False),
        ("sparse_categorical_crossentropy", "softmax", 3, labels, False),
    ]
    if not OLDEST:
        problems += [("huber", None, 1, draw(16, 1), False), ("binary_crossentropy", None, 1, labels % 2, True)]
    for name, activation, units, y, from_logits in problems:
        for size in (0.5, 25):  # large weights saturate the output, which shows whether it is clipped
            kernel = draw(3, units) * size
            model = build((3,), keras.layers.Dense(units, activation=activation))
            model.set_weights([kernel, np.zeros(units)])
            loss = keras.losses.Huber() if name == "huber" else name
            loss = keras.losses.BinaryCrossentropy(from_logits=True) if from_logits else loss
            model.compile(optimizer("sgd", {"lr": 0.1}), loss, metrics=["accuracy"] * ("entropy" in name))
            case = {"name": name, "from_logits": from_logits, "y": y.tolist(), "start": plain(kernel)}
            cases.append(dict(case, **fit(model, x, y, 6)))
    return {"x": plain(x), "cases": cases}


def record_initializers():
    names = [f"{scheme}_{shape}" for scheme in ("glorot", "he", "lecun") for shape in ("uniform", "normal")]
    layers = {
        name: ((8, 8, 40), keras.layers.Conv2D(300, 3, kernel_initializer=name))
        for name in [*names, "random_uniform", "random_normal", "truncated_normal"]
    }
    layers["dense"] = (300,), keras.layers.Dense(500)
    layers["embedding"] = (5,), keras.layers.Embedding(1000, 100)
    layers["lstm"] = (5, 100), keras.layers.LSTM(150)
    return {
        name: [{"std": plain(w.std()), "max": plain(abs(w).max())} for w in build(shape, layer).get_weights()]
        for name, (shape, layer) in layers.items()
    }


def record_batch_norm():
    cases = []
    for shape in [(2,), (2, 2, 2)]:
        x, y = draw(4, *shape) * 2 + 1, draw(4, *shape)
        model = build(shape, keras.layers.BatchNormalization())
        model.compile(optimizer("sgd", {"lr": 0.1}), "mse")
        loss = fit(model, x, y, 5)["loss"]
        cases.append({"x": plain(x), "y": plain(y), "loss": loss, "weights": plain(model.get_weights())})
    return cases


def record_same_padding():
    x, cases = draw(1, 6, 7, 1), []
    for size, stride in [(3, 2), (2, 1), (4, 3)]:
        layers = {
            "conv": keras.layers.Conv2D(1, size, strides=stride, padding="same", kernel_initializer="ones"),
            "max": keras.layers.MaxPooling2D(size, stride, padding="same"),
            "average": keras.layers.AveragePooling2D(size, stride, padding="same"),
        }
        for kind, layer in layers.items():
            output = build(x.shape[1:], layer).predict(x, verbose=0)[0, ..., 0]
            cases.append({"kind": kind, "size": size, "stride": stride, "output": plain(output)})
    return {"x": plain(x[0, ..., 0]), "cases": cases}


def record_shuffling():
    """Nothing is learnt, so a loss after the first batch that comes again means that the batch came again."""
    x, losses = np.arange(200.0)[:, None] ** 0.5, []
    model = build((1,), keras.layers.Dense(1))
    model.compile(optimizer("sgd", {"lr": 0.0}), "mse")
    note = keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: batch or losses.append(float(logs["loss"])))
    model.fit(x, x, batch_size=20, epochs=3, verbose=0, callbacks=[note])
    return "once" if len(set(losses)) == 1 else True


if __name__ == "__main__":
    record = {
        "keras": VERSION,
        "tensorflow": tf.__version__,
        "optimizers": record_optimizers(),
        "losses": record_losses(),
        "batch_norm": record_batch_norm(),
        "same_padding": record_same_padding(),
        "shuffle": record_shuffling(),
        "initializers": record_initializers(),
    }
    Path(sys.argv[1]).write_text(json.dumps(record, separators=(",", ":")) + "\n")
