"""The length of an epoch, the layers without weights, and which data a `test_` threshold is measured on."""

import random

import builder
import pytest
import torch
import torch.nn.functional as F
from msgspec import structs
from torch import nn

from repro import Data, References, Threshold
from repro.data.randomness import global_random_state
from repro.measurements import Layer
from repro.training.assembly import Assembly, Conditions
from repro.training.loop import load_data
from repro.training.structure import structure_of

X = torch.linspace(-1, 1, 160).reshape(40, 4)
Y = X.sum(1, keepdim=True)


class Net(nn.Module):
    def __init__(self, between):
        super().__init__()
        self.first, self.between, self.last = nn.Linear(4, 4), between, nn.Linear(4, 1)

    def forward(self, x):
        return self.last(self.between(self.first(x)))


class DropoutInTraining(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.norm, self.steps = norm, 0

    def forward(self, x):
        if not self.training:
            return x
        self.steps += 1
        return F.dropout(self.norm(x), random.random())


def fit(between=torch.relu, **changes):
    return builder.fit(**{"model": lambda: Net(between), "data": (X, Y), "batch_size": 8} | changes)


def outcome_of(port, references, threshold="loss", **options):
    thresholds = [Threshold(threshold, at_most=1000)]
    return builder.outcome(port, references=references, thresholds=thresholds, options=options)


def summary(*kinds, last=()):
    rows = [("Dense", 20), *((kind, 0) for kind in kinds), ("Dense", 5), *((kind, 0) for kind in last)]
    return References(layers=[Layer(f"row_{n}", kind, None, params) for n, (kind, params) in enumerate(rows)])


@pytest.mark.parametrize(
    ("printed", "reason"),
    [
        (References(train_samples=30), "The port trains on 40 rows, and the source on 30."),
        (References(steps_per_epoch=4), "the port takes 5, with 40 rows in batches of 8, and the source took 4."),
    ],
)
def test_training_on_the_validation_rows_differs(printed, reason):
    right = outcome_of(fit(validation_split=0.25), printed)
    assert (right.verdict, right.checked) == ("reproduced", 0)
    leaking = outcome_of(fit(data=Data((X, Y), validation=(X[30:], Y[30:]))), printed)
    assert leaking.verdict == "differs" and reason in leaking.reason


def test_another_batch_size_is_named():
    assert "in batches of 20" in outcome_of(fit(), References(steps_per_epoch=5), batch_size=20).reason


@pytest.mark.parametrize(
    ("kinds", "between", "verdict"),
    [
        (["ReLU"], nn.ReLU(inplace=True), "reproduced"),
        (["ReLU"], F.relu, "reproduced"),
        (["ReLU"], nn.ReLU6(), "reproduced"),
        (["ReLU"], lambda x: x.clamp(min=0), "reproduced"),
        (["ReLU"], nn.Identity(), "differs"),
        (["ReLU"], torch.tanh, "differs"),
        (["ReLU", "ReLU"], F.relu, "differs"),
        (["ReLU", "ReLU"], lambda x: torch.where(x > 0, x, 0), "differs"),
        (["ReLU"], lambda x: torch.max(x, torch.zeros_like(x)), "reproduced"),
        (["ReLU", "GlobalMaxPooling1D"], lambda x: x[:, None].max(1).values, "differs"),
        (["ReLU", "GlobalMaxPooling1D"], lambda x: x[:, None].relu().max(1).values, "reproduced"),
        (["Dropout"], lambda x: F.dropout(x, training=False), "differs"),
        (["LeakyReLU"], nn.LeakyReLU(0.3), "reproduced"),
        (["LeakyReLU"], lambda x: torch.where(x > 0, x, 0.3 * x), "reproduced"),
        (["LeakyReLU"], nn.ReLU(), "differs"),
        (["ELU"], nn.ELU(), "reproduced"),
        (["Softmax"], nn.Softmax(1), "reproduced"),
        (["Softmax"], nn.Identity(), "differs"),
        (["Activation"], nn.GELU(), "reproduced"),
        (["Activation"], lambda x: x * x.sigmoid(), "reproduced"),
        (["Activation"], nn.Identity(), "inconclusive"),
        (["Activation", "ReLU"], F.relu, "inconclusive"),
        (["Identity"], nn.Identity(), "reproduced"),
        (["Dropout"], nn.Dropout(), "reproduced"),
        (["Dropout"], DropoutInTraining(nn.Identity()), "reproduced"),
        (["Dropout"], nn.Identity(), "differs"),
        (["Dropout", "ReLU"], nn.Sequential(nn.ReLU(), nn.Dropout()), "reproduced"),
        (["MaxPooling1D"], nn.MaxPool1d(3, 1, 1), "reproduced"),
        (["MaxPooling1D"], nn.AvgPool1d(3, 1, 1), "differs"),
        (["AveragePooling1D"], nn.AvgPool1d(3, 1, 1), "reproduced"),
        (["AveragePooling1D"], nn.MaxPool1d(3, 1, 1), "differs"),
    ],
)
def test_each_weightless_row_needs_a_call(kinds, between, verdict):
    assert outcome_of(fit(between), summary(*kinds)).verdict == verdict


@pytest.mark.parametrize(
    ("kind", "verdict"), [("Softmax", "reproduced"), ("Activation", "reproduced"), ("ReLU", "differs")]
)
def test_a_port_may_leave_out_the_last_softmax_or_sigmoid(kind, verdict):
    assert outcome_of(fit(nn.Identity()), summary(last=[kind])).verdict == verdict


def test_a_missing_layer_is_shown_and_not_counted_as_a_number(cli):
    references = structs.replace(summary("ReLU"), steps_per_epoch=5)
    outcome = outcome_of(fit(nn.Identity()), references)
    assert (outcome.checked, outcome.matched) == (3, 3)  # the parameter counts
    assert "ReLU layers 1 0 the same MISS" in cli("show").words


def test_looking_for_dropout_leaves_no_trace():
    layer = DropoutInTraining(nn.BatchNorm1d(4, affine=False))
    assembly = Assembly(fit(layer), load_data(fit(layer), torch.device("cpu")), 0, Conditions())
    before = global_random_state()
    assert "dropout" in structure_of(assembly).calls
    assert global_random_state() == before
    assert (layer.steps, layer.norm.num_batches_tracked.item(), layer.norm.running_mean.any().item()) == (0, 0, False)


@pytest.mark.parametrize("held_out", ["test", "validation"])
def test_a_test_threshold_is_measured_on_the_only_held_out_set(held_out):
    port = fit(data=Data((X[:30], Y[:30]), **{held_out: (X[30:], Y[30:])}), epochs=2)
    outcome = outcome_of(port, References(), "test_mae")
    assert outcome.verdict == "reproduced"
    assert outcome.checks[0].ours == outcome.final["test_mae"] == outcome.final["val_mae"]
    assert "test_loss" not in outcome.final


def test_a_test_threshold_prefers_the_test_set_and_needs_one():
    data = Data((X[:20], Y[:20]), validation=(X[20:30], Y[20:30]), test=(X[30:], Y[30:] + 100))
    assert outcome_of(fit(data=data), References(), "test_loss").verdict == "differs"
    assert "Give the Data a validation or test set" in outcome_of(fit(), References(), "test_loss").reason
