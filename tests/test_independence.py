"""A seed's numbers depend on nothing that ran before it."""

import copy
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import finish, start, write
from torch import nn

import repro
from repro import Data, Experiment, Fit, Keras, ReproError

keras = Keras("2.15")
X = torch.linspace(-1, 1, 20)[:, None]


def losses(seed=0, seeds=1, metric="loss", **settings):
    """For each seed, the last value of the metric."""
    defaults = {"data": (X, X), "loss": keras.loss("mse"), "optimizer": keras.optimizer("sgd", lr=0.1)}
    fit = Fit(**{"model": lambda: keras.initialised(nn.Linear(1, 1), "zeros")} | defaults | settings)
    finals = repro.run(Experiment(fit), seed=seed, seeds=seeds, jobs=1, threads=1).experiments[0].finals
    return next(final.values for final in finals if final.key.metric == metric)


def test_one_model_for_all_seeds_is_refused():
    net = nn.Linear(1, 1)
    with pytest.raises(ReproError, match="same layers each time"):
        losses(model=lambda: net, seeds=2)
    assert losses(model=lambda: net) == losses(model=lambda: net) == losses(model=lambda: copy.deepcopy(net))


def test_a_shared_base_starts_from_its_own_weights_in_each_seed():
    base = nn.Sequential(nn.Linear(1, 4), nn.BatchNorm1d(4))
    before = copy.deepcopy(base.state_dict())

    def model():
        return nn.Sequential(base, nn.Linear(4, 1))

    assert losses(model=model, seeds=3, epochs=2)[2:] == losses(model=model, seed=2, epochs=2)
    torch.testing.assert_close(base.state_dict(), before, rtol=0, atol=0)


class Noisy(torch.utils.data.Dataset):
    def __init__(self, generator, draw, share=1.0):
        self.generator, self.draw, self.share = generator, draw, share

    def __len__(self):
        return 20

    def __getitem__(self, index):
        return X[index], X[index] + (float(self.draw(self.generator)) if index >= 20 * (1 - self.share) else 0)


GENERATORS = {
    "NumPy's": lambda **given: Noisy(np.random.default_rng(0), lambda source: source.random(), **given),
    "NumPy's old": lambda: Noisy(np.random.RandomState(0), lambda source: source.rand()),
    "Python's": lambda: Noisy(random.Random(0), lambda source: source.random()),
    "torch's": lambda: Noisy(torch.Generator(), lambda source: torch.rand((), generator=source)),
    "for the last item alone": lambda: GENERATORS["NumPy's"](share=0.05),
}


@pytest.mark.parametrize("data", GENERATORS.values(), ids=GENERATORS)
def test_a_data_set_with_its_own_generator(data):
    frozen = {"optimizer": keras.optimizer("sgd", lr=0.0), "data": data}
    assert losses(epochs=1, **frozen) != losses(epochs=2, **frozen)
    together = losses(seeds=3, **frozen)
    assert len(set(together)) == 3 and together[2:] == losses(seed=2, **frozen)


def test_random_validation_data_is_read_again_too():
    frozen = {"optimizer": keras.optimizer("sgd", lr=0.0), "metric": "val_loss"}
    for settings in (
        {"data": lambda: Data((X, X), validation=GENERATORS["NumPy's"]())},
        {"data": GENERATORS["NumPy's"], "validation_split": 0.5},
    ):
        assert losses(epochs=1, **settings, **frozen) != losses(epochs=2, **settings, **frozen)


def test_two_fits_are_independent_even_if_they_share_a_model():
    net = nn.Linear(1, 1)
    fit = Fit(model=lambda: net, data=(X, X), loss=keras.loss("mse"), optimizer=keras.optimizer("sgd"), epochs=2)
    first, second = repro.run(Experiment(fit, replace(fit))).experiments[0].curves
    assert first.median == second.median


ANNEALED = """
import torch
from repro import Experiment, Fit, Keras

class Annealed(torch.nn.Module):
    beta = 0

    def forward(self, outputs, targets):
        return 0 * outputs.mean() + self.beta

loss = Annealed()

def schedule(epoch, rate):
    loss.beta += 1
    return rate

x = torch.ones(2, 1)
optimizer = Keras("3").optimizer("sgd")
fit = Fit(model=lambda: torch.nn.Linear(1, 1), data=(x, x), loss=loss, optimizer=optimizer, schedule=schedule, epochs=3)
experiment = Experiment(fit)
"""


def test_a_variable_that_training_changes_starts_anew_in_each_seed():
    assert repro.run(write("annealed.py", ANNEALED), seeds=3, jobs=1)["annealed"].finals[0].values == [3, 3, 3]


def test_a_model_that_changes_its_inputs_in_place_does_not_change_the_data():
    def model():
        layer = keras.initialised(nn.Linear(1, 1), "ones")
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0].mul_(2))
        return layer

    x = X.numpy().copy()
    settings = {"data": Data((x, 2 * X), test=(x, 2 * X)), "model": model, "epochs": 3}
    assert losses(metric="val_loss", **settings) == [0] and (x == X.numpy()).all()


@pytest.mark.full
def test_the_command_lists_a_set_of_words_in_the_same_order_each_time(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    write(
        "words.py",
        ANNEALED.replace("beta = 0", 'beta = list(set("abcdefghijklmnopqrstuvwxyz")).index("a") + hash("a") % 999'),
    )
    first, second = (finish(start("run", "words.py", "--json")).first["final"] for _ in range(2))
    assert first == second
