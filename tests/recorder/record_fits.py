"""Record what the installed Keras makes of fit_cases.py. It runs under Python 3.6 and later.

python tests/recorder/record_fits.py tests/data/fits/2.15.json

A file named tf-... records tf.keras. A case that the release cannot run is recorded as its error. Results that
the file holds already are kept, so delete it after changing one.
"""

import importlib
import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from fit_cases import BINARY, CASES, KERNEL, ROWS, SCRIPTS, X

TARGET = Path(sys.argv[1])
keras = tf.keras if TARGET.name.startswith("tf-") else importlib.import_module("keras")
FIT_ARGUMENTS = ("batch_size", "epochs", "validation_split", "class_weight", "sample_weight")


def plain(values):
    return [float(f"{value:.7g}") for value in np.ravel(values)]


def made(given, module):
    if isinstance(given, tuple):
        return getattr(module, given[0])(**given[1])
    if isinstance(given, list):
        return [made(part, module) for part in given]
    return given


def compile_model(model, case):
    arguments = {key: made(case[key], keras.metrics) for key in ("metrics", "weighted_metrics") if key in case}
    if np.ndim(case.get("sample_weight")) == 2 and case["x"].ndim == 3 and keras.__version__ < "3":
        arguments["sample_weight_mode"] = "temporal"
    optimizer = keras.optimizers.Adam(0.1) if case.get("optimizer") else keras.optimizers.SGD(0.1)
    model.compile(optimizer, made(case["loss"], keras.losses), loss_weights=case.get("loss_weights"), **arguments)


def build(case):
    inputs = keras.layers.Input(case["x"].shape[1:])
    layers = [keras.layers.Dense(units, activation=last, name=name) for name, units, last in case["outputs"]]
    outputs = [layer(inputs) for layer in layers]
    model = keras.models.Model(inputs, outputs if len(outputs) > 1 else outputs[0])
    for layer in layers:
        layer.set_weights([KERNEL[:, : layer.units] * case["scale"], np.zeros(layer.units)])
    compile_model(model, case)
    return model


def fit_in_steps(model, case):
    x, y, size = case["x"], case["y"], case["batch_size"]
    arguments = {key: case[key] for key in ("epochs", "steps_per_epoch", "validation_steps")}
    arguments.update(verbose=0, shuffle=False)
    if case["form"] == "arrays":
        return model.fit(x, y, batch_size=size, validation_data=(x, y), **arguments)
    if case["form"] == "dataset":
        dataset = tf.data.Dataset.from_tensor_slices((x, y)).batch(size)
        return model.fit(dataset, validation_data=dataset, **arguments)

    def endless():
        for start in itertools.cycle(range(0, ROWS, size)):
            yield x[start : start + size], y[start : start + size]

    fit = model.fit_generator if tf.__version__ < "2" else model.fit
    # The validation's generator is read ahead, so it holds nothing that depends on where a validation starts.
    return fit(endless(), validation_data=((x, y) for _ in itertools.count()), **arguments)


def record_case(case):
    model = build(case)
    arguments = {"batch_size": ROWS, "epochs": 2, "shuffle": False, "verbose": 0}
    arguments.update({key: case[key] for key in FIT_ARGUMENTS if key in case})
    if case.get("validates"):
        arguments["validation_data"] = (case["x"], case["y"])
    run = fit_in_steps(model, case) if "form" in case else model.fit(case["x"], case["y"], **arguments)
    if "then" in case:
        then = dict(case["then"])
        if then.pop("optimizer", None):
            compile_model(model, case)
        run = model.fit(case["x"], case["y"], **dict(arguments, **then))
    return {name: plain(values) for name, values in run.history.items()}


def record_script(model, kind, settings, fits):
    """The first bias holds the number of the epoch, counted over all fits, and so shows which weights are left."""
    path = str(Path(tempfile.mkdtemp()) / "best.weights.h5")
    saves = {"filepath": path, "save_weights_only": True} if kind == "ModelCheckpoint" else {}
    callback = getattr(keras.callbacks, kind)(**dict(settings, **saves))
    rate = model.optimizer.learning_rate if keras.__version__ >= "3" else model.optimizer.lr
    if tf.__version__ < "2":
        keras.backend.set_value(rate, 0.1)
    else:
        rate.assign(0.1)
    saved = []
    model.save_weights = lambda *_, **__: saved.append(model.get_weights())
    callback.set_model(model)
    rates = []
    for values in fits:
        model.stop_training = False
        callback.on_train_begin({})
        for epoch, value in enumerate(values):
            rates.append(keras.backend.get_value(rate) if tf.__version__ < "2" else rate.numpy())
            model.set_weights([KERNEL[:, :1], np.array([len(rates)])])
            callback.on_epoch_end(epoch, {settings.get("monitor", "val_loss"): value})
            if model.stop_training:
                break
        callback.on_train_end({})
    if saves:
        model.set_weights(saved[-1])
    return {"rates": plain(rates), "weights_of_epoch": int(model.get_weights()[1][0])}


def attempt(record, *arguments):
    try:
        return record(*arguments)
    except Exception as error:
        return {"error": type(error).__name__}


def main():
    cases = json.loads(TARGET.read_text())["cases"] if TARGET.exists() else {}
    for name, case in CASES.items():
        if "loss" not in cases.get(name, {}):
            keras.backend.clear_session()
            cases[name] = attempt(record_case, case)
    # Keras 3 asks the model's metrics which way is better.
    metrics = ["accuracy", ("AUC", {"name": "auc"}), ("Recall", {"name": "recall"})]
    model = build(dict(CASES["binary sigmoid 0.5"], metrics=metrics if keras.__version__ >= "3" else []))
    model.fit(X, BINARY, verbose=0)
    scripts = {name: attempt(record_script, model, *script) for name, script in SCRIPTS.items()}
    record = {"keras": keras.__version__, "tensorflow": tf.__version__, "cases": cases, "scripts": scripts}
    TARGET.write_text(json.dumps(record, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
