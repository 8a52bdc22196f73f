"""The built-in Keras experiments against their sources, with the mistakes that their printed numbers cannot show."""

from dataclasses import replace

import pytest
from torch import nn

from repro import Experiment
from repro.checking.check import check_steps
from repro.experiment import catalogue
from repro.sources.recording.format import recording_beside
from repro.training.assembly import Conditions


def differences(name, change=lambda keras: {}):
    file = catalogue.built_in()[name]
    right = catalogue.load(file).experiment
    port = Experiment(
        replace(right.fits[0], **change(right.keras)), references=right.references, deterministic=right.deterministic
    )
    check = check_steps(port, recording_beside(file), Conditions())
    assert not check.unchecked
    return {difference.aspect for difference in check.differences}


def with_torchs_initialiser():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))


@pytest.mark.parametrize("name", ["hello_world", "fashion_mlp", "mnist_cnn"])
def test_each_matches_its_source(name):
    assert differences(name) == set()


@pytest.mark.parametrize(
    ("name", "change", "aspect"),
    [
        ("fashion_mlp", lambda keras: {"model": with_torchs_initialiser}, "initial weights"),
        ("fashion_mlp", lambda keras: {"shuffle": False}, "settings"),
        ("mnist_cnn", lambda keras: {"optimizer": keras.optimizer("adadelta", epsilon=1e-6)}, "optimiser"),
    ],
)
def test_a_subtle_mistake_is_seen(name, change, aspect):
    assert differences(name, change) == {aspect}
