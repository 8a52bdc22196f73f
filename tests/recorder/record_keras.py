"""Record what the installed Keras does, for tests/test_keras.py. It runs under Python 3.6 and later.

python tests/recorder/record_keras.py tests/data/keras-3.json [part ...]

A file named keras-tf-... records tf.keras. If parts are named, the file keeps its other ones.
"""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

TARGET = Path(sys.argv[1])
keras = tf.keras if "-tf-" in TARGET.name else importlib.import_module("keras")

VERSION = keras.__version__
if not hasattr(keras.optimizers, "SGD"):  # from 2.4 to 2.8, only tf.keras has the public names
    keras = tf.keras
OLDEST, MODERN = tf.__version__.startswith("1."), VERSION.startswith(("2.15", "3."))
CLIPPING = ["clipnorm", "clipvalue"] if OLDEST else ["clipnorm", "clipvalue", "global_clipnorm"]
if tf.__version__.startswith("2.0."):  # whose `fit` ignores them
    CLIPPING = []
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
    return {"loss": plain(run.history["loss"]), "kernel": weights[2::3]}


def record_optimizers():
    # Gradients from 1 down to 1e-6 show on which side of the root epsilon stands.
    x, y = draw(8, 4) * [1, 1e-2, 1e-4, 1e-6], draw(8, 1)
    cases = [(name, {}) for name in ("sgd", "adam", "adamax", "nadam", "rmsprop", "adadelta", "adagrad")]
    cases += [("sgd", {"momentum": 0.9}), ("sgd", {"momentum": 0.9, "nesterov": True}), ("adadelta", {"lr": 0.5})]
    cases += [("adam", {"lr": 0.05, "beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-4}), ("rmsprop", {"rho": 0.5})]
    if not OLDEST:
        cases += [("rmsprop", {"momentum": 0.8}), ("adagrad", {"initial_accumulator_value": 0.0})]
        cases += [("rmsprop", {"centered": True}), ("rmsprop", {"centered": True, "momentum": 0.8})]
    cases += [("adam", {"lr": 0.1, "beta_2": 0.5, "amsgrad": True})]
    cases += [("sgd", {setting: 0.05}) for setting in CLIPPING]
    if CLIPPING and not MODERN:
        cases += [("sgd", {"clipnorm": 0.05, "clipvalue": 0.02})]
    if MODERN:
        cases += [("adamw", {"lr": 0.1}), ("sgd", {"lr": 0.1, "weight_decay": 0.5})]
    else:
        cases += [("sgd", {"momentum": 0.9, "decay": 0.3}), ("adam", {"decay": 0.3}), ("rmsprop", {"decay": 0.3})]
        cases += [("nadam", {"schedule_decay": 0.5}), ("adam", {"epsilon": None})]
    cases = [{"name": name, "settings": settings} for name, settings in cases]
    cases.append({"name": "sgd", "settings": {"momentum": 0.9}, "epoch_factor": 0.7})
    if not OLDEST:
        cases.append({"name": "sgd", "settings": {"momentum": 0.9}, "step_factor": 0.7})
    for case in cases:
        keras.backend.clear_session()  # or TensorFlow 1 slows down with each model
        settings, callbacks = dict(case["settings"]), []
        if "epoch_factor" in case:
            callbacks = [keras.callbacks.LearningRateScheduler(lambda epoch, lr: float(lr) * 0.7)]
        if "step_factor" in case:
            settings["learning_rate"] = keras.optimizers.schedules.ExponentialDecay(0.01, 1, 0.7)
        model = build((4,), keras.layers.Dense(1, kernel_initializer="zeros"))
        model.compile(optimizer(case["name"], settings), "mse")
        case.update(fit(model, x, y, 12, callbacks))
    return {"x": plain(x), "y": plain(y), "cases": cases}


def record_schedules():
    cases = [
        ("ExponentialDecay", [0.1, 4, 0.5], {}),
        ("ExponentialDecay", [0.1, 4, 0.5], {"staircase": True}),
        ("InverseTimeDecay", [0.1, 4, 0.5], {}),
        ("InverseTimeDecay", [0.1, 4, 0.5], {"staircase": True}),
        ("PiecewiseConstantDecay", [[3, 8], [0.1, 0.05, 0.2]], {}),
        ("PolynomialDecay", [0.1, 9], {}),
        ("PolynomialDecay", [0.1, 6, 0.01], {"power": 2.0, "cycle": True}),
        ("CosineDecay", [0.1, 9], {"alpha": 0.1}),
        ("CosineDecayRestarts", [0.1, 2], {}),
        ("CosineDecayRestarts", [0.1, 1], {"t_mul": 3.0}),
        ("CosineDecayRestarts", [0.1, 5], {"t_mul": 1.0, "m_mul": 0.5, "alpha": 0.1}),
    ]
    if MODERN:
        cases.append(("CosineDecay", [0.0, 8], {"warmup_target": 0.1, "warmup_steps": 4}))
    found = []
    for name, args, kwargs in [] if OLDEST else cases:
        kind = getattr(keras.optimizers.schedules, name, None) or getattr(keras.experimental, name)
        rates = [float(kind(*args, **kwargs)(step)) for step in range(16)]
        found.append({"name": name, "args": args, "kwargs": kwargs, "rates": plain(rates)})
    return found


def trained(model, x, y, settings, name="sgd"):
    """Two epochs in batches of 4, validated on the same data."""
    start = [plain(weight) for weight in model.get_weights()]
    model.compile(optimizer(name, settings), "mse")
    history = model.fit(x, y, batch_size=4, epochs=2, shuffle=False, verbose=0, validation_data=(x, y)).history
    end = [plain(weight) for weight in model.get_weights()]
    return {"loss": plain(history["loss"]), "val_loss": plain(history["val_loss"]), "start": start, "end": end}


def with_round_weights(model):
    draws = np.random.RandomState(1)
    model.set_weights([draws.uniform(-1, 1, weight.shape).round(1) for weight in model.get_weights()])
    return model


def record_embeddings():
    """Tokens repeat within a batch, and each batch lacks some."""
    x, y = np.array([[0, 0], [0, 1], [1, 0], [0, 0], [2, 2], [2, 1], [3, 2], [2, 2]]), draw(8, 2)
    cases = [(name, {}) for name in ("sgd", "adam", "adamax", "nadam", "rmsprop", "adagrad")]
    cases += [("adadelta", {"epsilon": 0.01}), ("sgd", {"momentum": 0.9, "nesterov": True})]
    if not OLDEST:
        cases += [("rmsprop", {"momentum": 0.8})]
    cases += [("adam", {setting: 0.1}) for setting in CLIPPING]
    cases = [{"name": name, "settings": dict(settings, lr=0.1), "l2": None} for name, settings in cases]
    cases += [{"name": name, "settings": {"lr": 0.1}, "l2": 0.01} for name in ("adam", "adamax")]
    for case in cases:
        keras.backend.clear_session()
        table = keras.layers.Embedding(4, 1, embeddings_regularizer=case["l2"] and keras.regularizers.l2(case["l2"]))
        model = with_round_weights(build((2,), table, keras.layers.Flatten()))
        case.update(trained(model, x, y, case["settings"], case["name"]))
    return {"x": x.tolist(), "y": plain(y), "cases": cases}


def record_layer_rules():
    """A setting is a string, or a name from `keras.regularizers` or `keras.constraints` with its arguments."""
    layers = {
        "dense": ((3,), lambda **rules: keras.layers.Dense(2, activation="tanh", **rules)),
        "conv": ((2, 2, 2), lambda **rules: keras.layers.Conv2D(2, 2, **rules)),
        "lstm": ((2, 1), lambda **rules: keras.layers.LSTM(2, recurrent_activation="sigmoid", **rules)),
        "batch_norm": ((2,), keras.layers.BatchNormalization),
    }
    cases = [
        ("dense", {"kernel_regularizer": "l2", "bias_regularizer": ["l1", 0.1]}),
        ("dense", {"kernel_regularizer": ["l1_l2", 0.1], "bias_regularizer": "l1" if VERSION[0] == "3" else "l1_l2"}),
        ("dense", {"activity_regularizer": ["L1L2", 0.02, 0.1]}),
        ("dense", {"kernel_constraint": ["MaxNorm", 0.9], "bias_constraint": ["NonNeg"]}),
        ("dense", {"kernel_constraint": ["MinMaxNorm", 0.6, 0.7, 0.5, 1], "bias_constraint": "unit_norm"}),
        ("dense", {"kernel_regularizer": "l2", "kernel_constraint": "unit_norm", "trainable": False}),
        ("conv", {"kernel_constraint": ["MaxNorm", 0.5]}),
        ("conv", {"kernel_constraint": ["UnitNorm", [1, 2]]}),
        ("lstm", {"recurrent_regularizer": ["l2", 0.1], "bias_regularizer": "l1", "kernel_constraint": "non_neg"}),
        ("batch_norm", {"gamma_regularizer": ["l2", 0.1], "beta_constraint": "non_neg"}),
        ("batch_norm", {"trainable": False}),
    ]
    inputs, y, found = {name: draw(7, *shape) for name, (shape, _) in layers.items()}, draw(7, 1), []
    for name, settings in cases:
        keras.backend.clear_session()
        shape, make = layers[name]
        layer = make(**{setting: rule(setting, value) for setting, value in settings.items()})
        flat = [keras.layers.Flatten()] if name == "conv" else []
        # TensorFlow 1 may update the last layer before the backward pass has read it, so only one layer learns there.
        learns = not (OLDEST and layer.trainable)
        last = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones", trainable=learns)
        model = build(shape, layer, *flat, last)
        if name != "batch_norm":
            with_round_weights(model)
        found.append(dict(trained(model, inputs[name], y, {"lr": 0.1}), name=name, settings=settings))
    return {"x": {name: plain(x) for name, x in inputs.items()}, "y": plain(y), "cases": found}


def rule(setting, value):
    if not isinstance(value, list):
        return value
    return getattr(keras.regularizers if "regularizer" in setting else keras.constraints, value[0])(*value[1:])


def record_initializers():
    names = [f"{scheme}_{shape}" for scheme in ("glorot", "he", "lecun") for shape in ("uniform", "normal")]
    layers = {
        name: ((8, 8, 40), keras.layers.Conv2D(300, 3, kernel_initializer=name))
        for name in [*names, "random_uniform", "random_normal", "truncated_normal"]
    }
    layers["dense"] = (300,), keras.layers.Dense(500)
    layers["embedding"] = (5,), keras.layers.Embedding(1000, 100)
    layers["lstm"] = (5, 100), keras.layers.LSTM(150)
    layers["he_embedding"] = (5,), keras.layers.Embedding(1000, 100, embeddings_initializer="he_uniform")
    layers["transposed"] = (8, 8, 40), keras.layers.Conv2DTranspose(300, 3, kernel_initializer="he_uniform")
    layers["depthwise"] = (8, 8, 900), keras.layers.DepthwiseConv2D(5, depth_multiplier=2)
    chosen = {"kernel_initializer": "he_uniform", "recurrent_initializer": "lecun_uniform", "bias_initializer": "ones"}
    layers["chosen_lstm"] = (5, 100), keras.layers.LSTM(150, **chosen)
    if hasattr(keras.layers, "MultiHeadAttention"):
        layers["grouped"] = (8, 8, 80), keras.layers.Conv2D(300, 3, groups=4)
    weights = {name: build(shape, layer).get_weights() for name, (shape, layer) in layers.items()}
    if hasattr(keras.layers, "MultiHeadAttention"):
        attention, steps = keras.layers.MultiHeadAttention(8, 32, use_bias=False), tf.zeros((1, 2, 256))
        attention(steps, steps)
        weights["attention"] = attention.get_weights()
    return {name: [{"std": plain(w.std()), "max": plain(abs(w).max())} for w in own] for name, own in weights.items()}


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


def recurrent_model(kind, settings, units, shape, call):
    """`call` names what the layer is given besides its input."""
    keras.backend.clear_session()
    inputs = [keras.layers.Input(shape)]
    values = keras.layers.Masking()(inputs[0]) if "mask" in call else inputs[0]
    arguments = {"training": True} if "training" in call else {}
    if "state" in call:
        inputs += [keras.layers.Input((units,)) for _ in range(2 if kind == "LSTM" else 1)]
        arguments["initial_state"] = inputs[1:]
    return with_round_weights(keras.Model(inputs, getattr(keras.layers, kind)(units, **settings)(values, **arguments)))


def record_recurrent():
    x, states, found = draw(2, 4, 3) * 2, [draw(2, 2), draw(2, 2)], []
    x[0, [0, 2]] = x[1, 3] = 0  # the steps that are masked
    everything = {"return_sequences": True, "return_state": True, "go_backwards": True}
    uses = [({}, []), (everything, ["state"]), (everything, ["mask"]), ({"activation": "relu", "use_bias": False}, [])]
    cases = [(kind, settings, call) for kind in ("SimpleRNN", "LSTM", "GRU") for settings, call in uses]
    cases += [("GRU", {"reset_after": after, "recurrent_activation": "hard_sigmoid"}, []) for after in (False, True)]
    for kind, settings, call in cases:
        model = recurrent_model(kind, settings, 2, x.shape[1:], call)
        outputs = model.predict([x, *states][: len(model.inputs)], verbose=0)
        outputs = [plain(output) for output in (outputs if settings.get("return_state") else [outputs])]
        weights = [plain(weight.astype("float64").round(1)) for weight in model.get_weights()]
        found.append({"name": kind, "settings": settings, "call": call, "weights": weights, "outputs": outputs})
    return {"x": plain(x), "states": plain(states), "cases": found}


def record_recurrent_dropout():
    """With one unit and one feature there are few masks, so many equal samples show every possible output."""
    x, found = [[1.5], [-1.0], [2.0]], []
    for kind in ("SimpleRNN", "LSTM", "GRU"):
        for settings in ({"dropout": 0.5}, {"dropout": 0.5, "recurrent_dropout": 0.5}):
            model = recurrent_model(kind, settings, 1, (3, 1), ["training"])
            outputs = np.unique(model.predict(np.array([x] * 8000), batch_size=8000, verbose=0).astype(float).round(5))
            weights = [plain(weight.astype("float64").round(1)) for weight in model.get_weights()]
            found.append({"name": kind, "settings": settings, "weights": weights, "outputs": plain(outputs)})
    return {"x": x, "cases": found}


PARTS = {
    "optimizers": record_optimizers,
    "schedules": record_schedules,
    "embeddings": record_embeddings,
    "layer_rules": record_layer_rules,
    "batch_norm": record_batch_norm,
    "same_padding": record_same_padding,
    "shuffle": record_shuffling,
    "initializers": record_initializers,
    "recurrent": record_recurrent,
    "recurrent_dropout": record_recurrent_dropout,
}

if __name__ == "__main__":
    record = json.loads(TARGET.read_text()) if TARGET.exists() else {}
    record.update(keras=VERSION, tensorflow=tf.__version__)
    for part in sys.argv[2:] or PARTS:
        record[part] = PARTS[part]()
    TARGET.write_text(json.dumps(record, separators=(",", ":")) + "\n")
