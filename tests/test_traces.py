"""The image models, through the real loop, against the original frameworks' loss at each step."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from conftest import DATA
from torch import nn

from repro import Keras
from repro.experiment import catalogue
from repro.hardware.arithmetic import repeatable
from repro.training.assembly import Conditions
from repro.training.loop import load_data, train_fit

EXPERIMENTS = {"mlp": "fashion_mlp", "cnn": "mnist_cnn"}
TOLERANCES = {0.05: 1e-4, 0.5: 1e-3}


def with_known_weights(model, seed, bound):
    """Kernels as the trace drew them, in Keras's layout. Its Flatten runs over (height, width, channel)."""
    random, channels = np.random.RandomState(seed), 1
    for layer in model:
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0
        elif isinstance(layer, nn.Conv2d):
            kernel = random.uniform(-bound, bound, (*layer.kernel_size, layer.in_channels, layer.out_channels))
            layer.weight.data.copy_(torch.tensor(kernel.transpose(3, 2, 0, 1)))
            channels = layer.out_channels
        elif isinstance(layer, nn.Linear):
            kernel = torch.tensor(random.uniform(-bound, bound, (layer.in_features, layer.out_features)))
            layer.weight.data.copy_(kernel.T.unflatten(1, (-1, channels)).transpose(1, 2).flatten(1))
            channels = 1
    return model


def distance(name, seed, bound, compile_mode="eager", device="cpu", **changes):
    expected = json.loads((DATA / f"{name}-trace.jsonl").read_text().splitlines()[seed])[f"bound_{bound}"]
    fit = catalogue.load(catalogue.built_in()[EXPERIMENTS[name]]).experiment.fits[0]
    model = with_known_weights(fit.model(), seed, bound)
    fit = replace(fit, model=lambda: model, epochs=1, shuffle=False, steps_per_epoch=len(expected), **changes)
    with repeatable(torch.device(device), 2):
        data = replace(load_data(fit, torch.device(device)), val=None, test=None)
        trained = train_fit(fit, data, 0, Conditions(), compile_mode=compile_mode)
    assert (trained.measured.path == "eager") == (compile_mode == "eager"), trained.measured.note
    return np.abs(trained.last_epoch.of_batches("loss") - expected).max()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("compile_mode", ["eager", pytest.param("fast", marks=pytest.mark.full)])
@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("bound", TOLERANCES)
def test_follows_the_original(name, seed, bound, compile_mode, device):
    assert distance(name, seed, bound, compile_mode, device) < TOLERANCES[bound]


@pytest.mark.parametrize("settings", [{}, {"rho": 0.95}, {"eps": 1e-7}])
def test_the_trace_sees_torchs_adadelta_settings(settings):
    assert distance("cnn", 0, 0.05, optimizer=partial(torch.optim.Adadelta, **settings)) > 1e-3


@pytest.mark.parametrize(("name", "release"), [("cnn", "tf-2.0"), ("mlp", "2.1")])
def test_the_trace_sees_the_other_cross_entropy(name, release):
    assert distance(name, 0, 0.5, loss=Keras(release).loss("categorical_crossentropy")) > 1


@pytest.mark.parametrize("name", EXPERIMENTS.values())
def test_the_models_start_from_glorot_weights_and_zero_biases(name):
    torch.manual_seed(0)
    for layer in catalogue.load(catalogue.built_in()[name]).experiment.fits[0].model():
        if hasattr(layer, "weight"):
            bound = (6 / (layer.weight[0].numel() + layer.weight[:, 0].numel())) ** 0.5
            assert 0.9 * bound < layer.weight.abs().max() <= bound
            assert not layer.bias.any()
