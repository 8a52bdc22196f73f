"""Hold `Keras(release)` against the real release, on random small fits.

    python benchmarks/differential.py 2.15 --python /path/to/its/python

Each fit is drawn once and written twice: into a Keras script, and into its port. `repro.record` runs the script and
checks the port. Since the port is right by construction, every difference is a fault of repro's. Exits with 1 on any.
"""

import argparse
import random
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import repro
from repro import Keras
from repro.keras.optimizer_defaults import defaults
from repro.keras.optimizers import NAMES
from repro.keras.releases import Family, Quirk

ROWS = 48
TOKENS = 11
ACTIVATIONS = {"relu": "ReLU", "tanh": "Tanh", "sigmoid": "Sigmoid", "elu": "ELU", "softplus": "Softplus"}
INITIALIZERS = ["he_normal", "he_uniform", "glorot_normal", "lecun_uniform", "random_normal", "orthogonal"]
RECURRENT = {"LSTM": "lstm", "GRU": "gru", "SimpleRNN": "simple_rnn"}
REGRESSIONS = ["mse", "mae", "msle", "mape", "hinge", "squared_hinge"]
OPTIMIZER_CLASSES = {"sgd": "SGD", "rmsprop": "RMSprop", "adamw": "AdamW"}
OPTIMIZER_SETTINGS: dict[str, list[Any]] = {
    "momentum": [0.5, 0.9],
    "nesterov": [True],
    "beta_1": [0.5, 0.8],
    "beta_2": [0.9, 0.99],
    "epsilon": [1e-3, 1e-5],
    "amsgrad": [True],
    "rho": [0.5, 0.99],
    "centered": [True],
    "initial_accumulator_value": [0.01, 0.5],
    "decay": [0.001, 0.1],
    "schedule_decay": [0.1],
    "weight_decay": [0.01, 0.1],
}
SOURCE_HEAD = """import numpy as np
{import_keras}
layers = keras.layers
data = np.load({data!r})
"""
PORT_HEAD = """import numpy as np
from torch import nn
from repro import Experiment, Fit, Keras
keras = Keras({release!r})
data = np.load({data!r})

class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)

fits = []
"""


def call(name: str, *arguments: object, **settings: object) -> str:
    """The values are pieces of code."""
    return f"{name}({', '.join([*map(str, arguments), *(f'{key}={value}' for key, value in settings.items())])})"


@dataclass
class Model:
    """The layers so far, as code. `shape` is that of a sample in Keras, and the port has its channels first."""

    draw: random.Random
    keras: Keras
    shape: tuple[int, ...]
    theirs: list[str] = field(default_factory=list)
    ours: list[str] = field(default_factory=list)

    def sometimes(self, choices: dict[str, list[Any]]) -> dict[str, str]:
        return {name: str(self.draw.choice(values)) for name, values in choices.items() if self.draw.random() < 0.25}

    def add(self, theirs: str, *ours: str) -> None:
        self.theirs.append(f"layers.{theirs}")
        self.ours += ours

    def add_with_kernel(self, kind: str, *arguments: object, ours: str, **settings: object) -> None:
        rules = self.sometimes(
            {
                "kernel_initializer": [repr(name) for name in INITIALIZERS],
                "kernel_regularizer": ["keras.regularizers.l2(0.02)", "keras.regularizers.l1(0.01)"],
                "kernel_constraint": ["keras.constraints.MaxNorm(0.7)"],
            }
        )
        self.add(call(kind, *arguments, **settings, **rules), call("keras.layer", ours, **rules))

    def dense(self) -> None:
        units, activation = self.draw.randint(3, 7), self.draw.choice(list(ACTIVATIONS))
        self.add_with_kernel("Dense", units, activation=repr(activation), ours=call("nn.Linear", self.shape[0], units))
        self.ours.append(f"nn.{ACTIVATIONS[activation]}()")
        self.shape = (units,)

    def convolution(self) -> None:
        rank, filters = len(self.shape) - 1, self.draw.randint(2, 5)
        size, stride = self.draw.randint(1, 4), self.draw.randint(1, 2)
        activation = self.draw.choice(list(ACTIVATIONS))
        ours = call("keras.same", call(f"nn.Conv{rank}d", self.shape[-1], filters, size, stride))
        settings = {"strides": stride, "padding": "'same'", "activation": repr(activation)}
        self.add_with_kernel(f"Conv{rank}D", filters, size, ours=ours, **settings)
        self.ours.append(f"nn.{ACTIVATIONS[activation]}()")
        self._stride(stride, filters)

    def pooling(self) -> None:
        rank, size, stride = len(self.shape) - 1, self.draw.randint(2, 3), self.draw.randint(1, 2)
        theirs, ours = self.draw.choice([("MaxPooling", "MaxPool"), ("AveragePooling", "AvgPool")])
        self.add(call(f"{theirs}{rank}D", size, stride, "'same'"), f"keras.same(nn.{ours}{rank}d({size}, {stride}))")
        self._stride(stride, self.shape[-1])

    def _stride(self, stride: int, channels: int) -> None:
        self.shape = (*(-(-size // stride) for size in self.shape[:-1]), channels)

    def batch_norm(self) -> None:
        settings = self.sometimes({"momentum": [0.5, 0.9], "epsilon": [1e-2, 1e-5]})
        self.add(call("BatchNormalization", **settings), call("keras.batch_norm", self.shape[-1], **settings))

    def dropout(self) -> None:
        rate = self.draw.choice([0.1, 0.5])
        self.add(f"Dropout({rate})", f"nn.Dropout({rate})")

    def embedding(self) -> None:
        width = self.draw.randint(2, 4)
        self.add(f"Embedding({TOKENS}, {width})", f"nn.Embedding({TOKENS}, {width})", "Apply(lambda x: x.mT)")
        self.shape = (*self.shape, width)

    def recurrent(self) -> None:
        kind, units = self.draw.choice(list(RECURRENT)), self.draw.randint(2, 5)
        choices: dict[str, list[Any]] = {
            "activation": ["'relu'", "'softsign'"],
            "use_bias": [False],
            "dropout": [0.2, 0.3],
            "recurrent_dropout": [0.2, 0.3],
            "go_backwards": [True],
        }
        if kind != "SimpleRNN":
            choices["recurrent_activation"] = ["'hard_sigmoid'", "'sigmoid'"]
        if kind == "GRU":
            choices["reset_after"] = [True, False]
        settings = self.sometimes(choices)
        keeps_steps = self.draw.random() < 0.4
        settings["return_sequences"] = str(keeps_steps)
        self.ours.append("Apply(lambda x: x.mT)")
        ours = call(f"keras.{RECURRENT[kind]}", self.shape[-1], units, **settings)
        self.add_with_kernel(kind, units, ours=ours, **settings)
        if keeps_steps:
            self.ours.append("Apply(lambda x: x.mT)")
        self.shape = (self.shape[0], units) if keeps_steps else (units,)

    def flatten(self) -> None:
        if self.draw.random() < 0.5:
            self.add("Flatten()", "nn.Flatten()")
            self.shape = (int(np.prod(self.shape)),)
        else:
            self.add(f"GlobalAveragePooling{len(self.shape) - 1}D()", "Apply(lambda x: x.flatten(2).mean(2))")
            self.shape = self.shape[-1:]

    def grow(self) -> None:
        """Random layers that suit the shape, until a sample is a vector."""
        by_rank = {
            1: [self.dense, self.dense, self.batch_norm, self.dropout],
            2: [self.recurrent, self.recurrent, self.recurrent, self.convolution, self.pooling, self.batch_norm],
            3: [self.convolution, self.convolution, self.pooling, self.batch_norm, self.dropout],
        }
        for _ in range(self.draw.randint(1, 3)):
            self.draw.choice(by_rank[len(self.shape)])()
        if len(self.shape) > 1:
            self.flatten()


@dataclass
class Task:
    """The targets, and how the last layer is held to them."""

    targets: NDArray[Any]
    units: int
    activation: str | None
    loss: str
    metrics: list[str]


def draw_task(draw: random.Random, numbers: np.random.Generator, keras: Keras) -> Task:
    classes = numbers.permutation(ROWS) % 3
    last = draw.choice(["softmax", "softmax", "softmax", "sigmoid"])  # a sigmoid makes a crossed pair
    one_hot, binary = np.eye(3, dtype="float32")[classes], (classes == 0).astype("float32")[:, None]
    binary_metrics = ["'accuracy'", "'mse'"]
    if keras.family is not Family.KERAS_2_1:
        binary_metrics += ["keras.metrics.AUC(name='auc')", "keras.metrics.Recall(name='recall')"]
    values = numbers.normal(size=(ROWS, 2)).astype("float32")
    tasks = [
        Task(classes, 3, last, "sparse_categorical_crossentropy", ["'accuracy'"]),
        Task(one_hot, 3, last, "categorical_crossentropy", ["'accuracy'", "'mae'"]),
        Task(one_hot, 3, "softmax", draw.choice(["kld", "poisson", "categorical_hinge", "mse"]), ["'accuracy'"]),
        Task(binary, 1, "sigmoid", "binary_crossentropy", binary_metrics),
        Task(one_hot, 3, draw.choice(["sigmoid", "softmax"]), "binary_crossentropy", ["'accuracy'"]),
        Task(values, 2, None, draw.choice(REGRESSIONS), ["'mae'", "'mse'"]),
    ]
    return draw.choice(tasks)


def draw_optimizer(model: Model) -> tuple[str, str]:
    keras, draw = model.keras, model.draw
    name = draw.choice([name for name in NAMES if name != "adamw" or keras.family.has_new_optimizers])
    known = defaults(name, keras.family)
    choices = {setting: values for setting, values in OPTIMIZER_SETTINGS.items() if setting in known}
    choices["lr" if keras.family is Family.KERAS_2_1 else "learning_rate"] = [0.003, 0.05]
    if not keras.has(Quirk.IGNORES_CLIPPING):
        clipping = ["clipnorm", "clipvalue"]
        if not keras.has(Quirk.CLIPS_NORM_FIRST):
            clipping.append("global_clipnorm")
        choices[draw.choice(clipping)] = [0.05, 0.5]
    settings = model.sometimes(choices)
    theirs = call(f"keras.optimizers.{OPTIMIZER_CLASSES.get(name, name.capitalize())}", **settings)
    return theirs, call("keras.optimizer", repr(name), **settings)


def draw_fit(keras: Keras, seed: int, data: dict[str, Any]) -> tuple[str, str]:
    """The fit's code in the source and in the port. Its arrays are added to `data`."""
    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    shape, are_tokens = draw.choice([((5,), False), ((6, 3), False), ((7, 6, 2), False), ((6,), True)])
    model = Model(draw, keras, shape)
    model.add(f"InputLayer({shape})")
    x, y = f"data['x{seed}']", f"data['y{seed}']"
    if are_tokens:
        data[f"x{seed}"] = numbers.integers(TOKENS, size=(ROWS, *shape))
        model.embedding()
    else:
        data[f"x{seed}"] = numbers.normal(size=(ROWS, *shape)).astype("float32")
    model.grow()
    task = draw_task(draw, numbers, keras)
    data[f"y{seed}"] = task.targets
    model.add_with_kernel(
        "Dense", task.units, activation=repr(task.activation), ours=call("nn.Linear", model.shape[0], task.units)
    )
    their_optimizer, our_optimizer = draw_optimizer(model)
    metrics = f"[{', '.join(draw.sample(task.metrics, min(2, len(task.metrics))))}]"
    choices: dict[str, list[Any]] = {"validation_split": [0.25], "shuffle": [False]}
    if task.loss == "sparse_categorical_crossentropy":
        choices["class_weight"] = [{0: 0.5, 1: 2.0, 2: 1.0}]
    settings = {"epochs": 2, "batch_size": draw.choice([8, 12]), **model.sometimes(choices)}
    source = f"""
# seed {seed}
model = keras.Sequential([{", ".join(model.theirs)}])
model.compile({their_optimizer}, {task.loss!r}, metrics={metrics})
{call("model.fit", x, y, verbose=0, **settings)}
"""
    fit = call(
        "Fit",
        model=f"lambda: keras.initialised({call('nn.Sequential', *model.ours)})",
        data=f"(np.moveaxis({x}, -1, 1), {y})",
        loss=call("keras.loss", repr(task.loss), activation=repr(task.activation)),
        optimizer=our_optimizer,
        metrics=metrics,
        **settings,
    )
    return source, f"\n# seed {seed}\nfits.append({fit})\n"


def write_fits(release: str, seeds: range, folder: Path) -> tuple[Path, Path]:
    """The source and its port. Their data lies beside them."""
    data: dict[str, Any] = {}
    sources, ports = zip(*(draw_fit(Keras(release), seed, data) for seed in seeds), strict=True)
    data_file, source, port = folder.resolve() / "data.npz", folder / "source.py", folder / "port.py"
    np.savez(data_file, **data)
    import_keras = "from tensorflow import keras" if release.startswith("tf-") else "import keras"
    source.write_text(SOURCE_HEAD.format(import_keras=import_keras, data=str(data_file)) + "".join(sources))
    ending = "\nexperiment = Experiment(*fits, keras=keras)\n"
    port.write_text(PORT_HEAD.format(release=release, data=str(data_file)) + "".join(ports) + ending)
    return source, port


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", help="as for Keras(release); one that starts with tf- uses tf.keras")
    parser.add_argument("--python", help="the Python of an environment that has this release")
    parser.add_argument("--fits", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1, help="of the first fit; the others count on from it")
    parser.add_argument("--folder", type=Path, help="where the source, the port and the recording are left")
    options = parser.parse_args()
    folder = options.folder or Path(tempfile.mkdtemp(prefix="differential-"))
    folder.mkdir(parents=True, exist_ok=True)
    seeds = range(options.seed, options.seed + options.fits)
    check = repro.record(*write_fits(options.release, seeds, folder), python=options.python, time_limit=60 * len(seeds))
    faults = [*check.differences, *check.unchecked]
    for fault in faults:
        print(f"seed {seeds[fault.fit - 1]}: {fault.sentence}")
    matching = {item.fit for item in check.compared} - {fault.fit for fault in faults}
    print(f"Keras {check.keras}: {len(matching)} of {len(seeds)} fits match, in {len(check.compared)} comparisons.")
    print(f"The files are in {folder}.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
