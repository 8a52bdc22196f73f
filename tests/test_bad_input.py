"""Data and fits that cannot be trained on are refused, with the cause."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from builder import module
from conftest import write
from torch import nn

import repro
from repro import Data, Experiment, Fit, Keras, References, ReproError
from repro.experiment.references import Figure

keras = Keras("3")
X = torch.linspace(-1, 1, 12).view(6, 2)
ZERO_ONE = torch.arange(6) % 2


def fit(outputs=1, **settings):
    defaults = {"data": (X, ZERO_ONE), "loss": keras.loss("mse"), "optimizer": keras.optimizer("sgd")}
    return Fit(**{"model": lambda: nn.Linear(2, outputs)} | defaults | settings)


BINARY, SPARSE = keras.loss("binary_crossentropy"), keras.loss("sparse_categorical_crossentropy")
REFUSED = {
    "too few targets": (fit(data=(X, ZERO_ONE[:5])), "one target for each input"),
    "text": (fit(data=(X, ["cat"] * 6)), "targets hold 'cat'"),
    "one word among numbers": (fit(data=(X, [1, 2, 3, 4, "n/a", 6])), "targets hold 'n/a'"),
    "a missing value": (fit(data=([[1, None]] * 6, ZERO_ONE)), "inputs hold None"),
    "ragged lists": (fit(data=([[1, 2], [3]], [0, 1])), "different lengths"),
    "a ragged array": (fit(data=(np.array([[1, 2], [3]], dtype=object), [0, 1])), "different lengths"),
    "ragged items": (fit(data=[(torch.ones(n), 0) for n in (2, 2, 3)]), "Item 2 of the data set has shape (3,)"),
    "no rows": (fit(data=([], [])), "is empty"),
    "no items": (fit(data=[]), "is empty"),
    "an empty test set": (fit(data=Data((X, ZERO_ONE), test=(X[:0], ZERO_ONE[:0]))), "is empty"),
    "a function that returns nothing": (fit(data=lambda: None), "not NoneType"),
    "targets of another shape": (fit(data=(X, X)), "outputs of shape (2, 1) for targets of shape (2, 2)"),
    "binary labels of 1 and 2": (fit(loss=BINARY, data=(X, ZERO_ONE + 1)), "range from 1 to 2"),
    "binary labels of ±1": (fit(loss=nn.BCEWithLogitsLoss(), data=(X, X[:, :1].sign())), "range from -1 to 1"),
    "classes from 1": (fit(2, loss=SPARSE, data=(X, ZERO_ONE + 1)), "classes 0 to 1"),
    "a class that torch would skip": (fit(2, loss=SPARSE, data=(X, ZERO_ONE * -100)), "range from -100 to 0"),
    "fractions as classes": (fit(2, loss=SPARSE, data=(X, ZERO_ONE / 2)), "not whole numbers"),
    "binary labels of 1 and 2 in a function": (
        fit(loss=lambda out, y: F.binary_cross_entropy_with_logits(out[:, 0], y.float()), data=(X, ZERO_ONE + 1)),
        "range from 1 to 2",
    ),
    "one-hot rows of another width": (fit(2, loss=F.cross_entropy, data=(X, torch.eye(6))), "do not suit"),
    "held-out rows of another width": (fit(data=Data((X, ZERO_ONE), test=(X[:, :1], ZERO_ONE))), "shape (1,)"),
    "a dict": (fit(data={"x": X, "y": ZERO_ONE}), "not dict"),
    "a token beyond the vocabulary": (
        fit(model=lambda: nn.Embedding(5, 1), data=(torch.arange(6), ZERO_ONE)),
        "indices from 0 to 5, and an Embedding has the rows 0 to 4",
    ),
    "a class only in the test set": (
        fit(2, loss=nn.CrossEntropyLoss(), data=Data((X, ZERO_ONE), test=(X, ZERO_ONE * 2))),
        "held-out targets range from 0 to 2",
    ),
}


@pytest.mark.parametrize(("refused", "message"), REFUSED.values(), ids=REFUSED)
def test_the_cause_is_named(refused, message):
    with pytest.raises(ReproError, match=re.escape(message)):
        repro.run(Experiment(refused))


@pytest.mark.parametrize(
    "accepted",
    [
        fit(loss=BINARY, data=(X, ZERO_ONE * 0.8 + 0.1)),
        fit(2, loss=nn.CrossEntropyLoss(), data=(X, torch.tensor([0, 1, -100] * 2))),
        fit(loss=lambda out, y: BINARY(out, y - 1), data=(X, ZERO_ONE + 1)),
        fit(2, loss=SPARSE, data=(X, ZERO_ONE[:, None].float())),
        fit(data=(np.array(X.tolist(), dtype=object), ZERO_ONE.numpy().astype(">i2")[::-1])),
    ],
    ids=["soft labels", "torch's ignored class", "a loss that recodes", "classes as floats", "odd arrays"],
)
def test_unusual_data_that_is_right(accepted):
    assert repro.run(Experiment(accepted)).experiments[0].final["loss"] > 0


def test_a_source_with_a_negative_loss_may_be_followed():
    references = References(figures=[Figure("loss", "-0.5000", epoch=1)])
    assert repro.run(Experiment(fit(loss=BINARY, data=(X, ZERO_ONE + 1)), references=references)).experiments[0].final


@pytest.mark.parametrize("options", [[], ["--seeds", 2, "--jobs", 2]])
def test_the_command_exits_with_2_and_the_other_experiments_still_run(cli, options):
    write("bad.py", module(loss="binary_crossentropy"))
    alone = cli("run", "bad.py", "--junit", "junit.xml", *options)
    assert (alone.status, alone.out) == (2, "") and "bad: The training targets range from" in alone.err
    assert "<error" in Path("junit.xml").read_text()
    both = cli("run", "bad.py", "manual_gradient")
    assert both.status == 2 and "manual_gradient: reproduced" in both.out


@pytest.mark.parametrize(
    "names",
    [
        {"metrics": {"loss": nn.L1Loss()}},
        {"metrics": {"val_loss": nn.L1Loss()}},
        {"watch": {"loss": len}},
        {"watch": {"val_loss": len}},
        {"watch": {"prediction": len}},
        {"metrics": {"gap": nn.L1Loss()}, "watch": {"val_gap": len}},
    ],
)
def test_a_name_cannot_replace_a_measurement(names):
    with pytest.raises(ReproError, match="Choose another"):
        repro.run(Experiment(fit(**names)))


class TwoOutputs(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)

    def forward(self, x):
        return dict(zip("ab", super().forward(x).unbind(1), strict=True))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sample_weight": {"A": torch.ones(6)}}, "output in the sample weights 'A'"),
        ({"metrics": {"z": ["mae"]}}, "output in metrics 'z'"),
        ({"frozen": ["weight", "bias"]}, "no weight to train"),
        ({"model": lambda: keras.layer(TwoOutputs(), kernel_constraint=keras.regularizers.L2())}, "cannot be L2"),
    ],
)
def test_a_setting_that_would_be_lost_is_named(changes, message):
    with pytest.raises(ReproError, match=message):
        repro.run(Experiment(fit(**{"model": TwoOutputs, "data": (X, {"a": ZERO_ONE, "b": ZERO_ONE})} | changes)))
