"""Losses, metrics, weights, steps and callbacks against what tests/recorder/record_fits.py took from real releases."""

import itertools
import json
import re

import numpy as np
import pytest
import torch
from builder import fit
from conftest import DATA
from direct import train, train_all
from recorder.fit_cases import CASES, KERNEL, ROWS, SCRIPTS
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from repro import Data, Fit, Keras
from repro.keras.callbacks import Callback
from repro.keras.metric_names import usual_name

RECORDS = {file.stem: json.loads(file.read_text()) for file in sorted((DATA / "fits").glob("*.json"))}
# What is not followed. docs/metrics.md lists these too.
GAPS = [
    ("steps of dataset", ["tf-1.15", "tf-2.0", "tf-2.8", "2.15"], "the fit ends when a finite data set runs out"),
    ("steps of (arrays|dataset)", ["3.1"], "the fit goes wrong when the data runs out"),
    ("steps of arrays", ["tf-2.0"], "the validation loss is divided by the skipped rows too"),
    ("steps of arrays", ["tf-1.15"], "arrays are cut into other batches"),
    ("multi-label sigmoid 30", ["2.2", "tf-2.8", "2.15"], "it depends on the last bit of a sigmoid near 1"),
    (
        "continued|compiled again",
        ["2.2", "2.3"],
        "on TensorFlow 1.15, a race lets Adam read its count of steps one ahead",
    ),
]


def recorded(part):
    """What each release could run."""
    for release, record in RECORDS.items():
        for name, result in record[part].items():
            if "error" not in result:
                yield pytest.param(Keras(release), name, result, id=f"{release}: {name}", marks=gap(release, name))


def gap(release, name):
    for pattern, releases, reason in GAPS:
        if re.search(pattern, name) and release in releases:
            return pytest.mark.xfail(reason=reason, strict=True)
    return ()


class Heads(nn.ModuleDict):
    def __init__(self, case):
        super().__init__({name: nn.Linear(3, units) for name, units, _ in case["outputs"]})
        for layer in self.values():
            layer.weight.data = torch.tensor(KERNEL[:, : layer.out_features].T * case["scale"]).contiguous()
            nn.init.zeros_(layer.bias)

    def forward(self, inputs):
        outputs = {name: layer(inputs) for name, layer in self.items()}
        return outputs.get("out", outputs)


def loss_of(keras, given, activation):
    name, settings = given if isinstance(given, tuple) else (given, {})
    return keras.loss(name, activation=activation, **settings)


def metrics_of(keras, given):
    if isinstance(given, dict):
        return given
    return [getattr(keras.metrics, part[0])(**part[1]) if isinstance(part, tuple) else part for part in given]


def by_output(case, values):
    return (
        dict(zip([name for name, _, _ in case["outputs"]], values, strict=True)) if isinstance(values, list) else values
    )


def data_of(case):
    rows = case["x"], by_output(case, case["y"])
    if case.get("form") == "dataset":
        loader = DataLoader(TensorDataset(*map(torch.tensor, rows)), case["batch_size"])
        return Data(loader, validation=loader)
    if case.get("form") == "generator":
        batches = list(zip(*(np.split(part, ROWS // case["batch_size"]) for part in rows), strict=True))
        return Data(lambda: itertools.cycle(batches), validation=lambda: itertools.repeat(rows))
    return Data(rows, validation=rows if "form" in case or "validates" in case else None)


def fits_of(keras, case):
    given = case["loss"] if isinstance(case["loss"], list) else [case["loss"]]
    losses = [loss_of(keras, loss, last) for loss, (_, _, last) in zip(given, case["outputs"], strict=True)]
    same = {name: case[name] for name in case.keys() & Fit.__dataclass_fields__.keys()}
    arguments = {"epochs": 2, "batch_size": ROWS, "shuffle": False, **same}
    arguments |= {
        "model": lambda: Heads(case),
        "data": data_of(case),
        "loss": losses if len(losses) > 1 else losses[0],
        "optimizer": keras.optimizer(case.get("optimizer", "sgd"), learning_rate=0.1),
        "metrics": metrics_of(keras, case.get("metrics", [])),
        "weighted_metrics": metrics_of(keras, case.get("weighted_metrics", [])),
        "sample_weight": by_output(case, case.get("sample_weight")),
    }
    first = Fit(**arguments)
    if "then" not in case:
        return [first]
    then = dict(case["then"])
    if "optimizer" in then:
        then["optimizer"] = first.optimizer
    return [first, first.continued(**then)]


@pytest.mark.parametrize(("keras", "name", "history"), list(recorded("cases")))
def test_a_fit_prints_what_keras_printed(keras, name, history):
    found = train(*fits_of(keras, CASES[name]), keras=keras)
    for printed, values in history.items():
        numberless = re.sub(r"(precision|recall|auc)_1$", r"\1", printed)  # Keras 2.3 counts its objects from 1
        assert found[usual_name(numberless)] == pytest.approx(values, rel=1e-4, abs=1e-6), printed


class Script(Callback):
    """Puts scripted values in the logs, and the number of the epoch in the bias."""

    def __init__(self, monitor, fits):
        self.monitor = monitor
        self.fits = iter(fits)
        self.epochs_done = 0

    def on_train_begin(self, logs):
        self.values = next(self.fits)

    def on_epoch_end(self, epoch, logs):
        self.epochs_done += 1
        self.model.bias.data.fill_(self.epochs_done)
        logs.update({self.monitor: self.values[epoch], "rate": self.learning_rate})


@pytest.mark.parametrize(("keras", "name", "result"), list(recorded("scripts")))
def test_a_callback_acts_as_it_did_in_keras(keras, name, result):
    kind, settings, values = SCRIPTS[name]
    callbacks = [Script(settings.get("monitor", "val_loss"), values), getattr(keras.callbacks, kind)(**settings)]
    zeros = torch.zeros(2, 1)
    fits = [
        fit(
            data=(zeros, zeros),
            optimizer=keras.optimizer("sgd", learning_rate=0.1),
            epochs=len(values[0]),
            callbacks=callbacks,
        )
    ]
    fits += [fits[0].continued(epochs=len(more)) for more in values[1:]]
    trained = train_all(*fits, keras=keras)
    rates = [rate for one in trained for rate in one.measured.curves["rate"]]
    assert rates == pytest.approx(result["rates"], rel=1e-5)
    assert trained[-1].assembly.model.bias.item() == result["weights_of_epoch"]
