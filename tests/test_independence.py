"""A seed's numbers depend on nothing that ran before it."""

import copy
import random

import numpy as np
import pytest
import torch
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
