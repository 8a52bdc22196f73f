"""The step check passes every right port, and names the place of every mistake."""

import shutil
from functools import partial

import numpy as np
import pytest
import torch
from conftest import SHARED, needs_shared, write
from msgspec import structs
from planted import ports, record_sources, right
from planted.mistakes import LIKE_ANOTHER_DRAW, MISTAKES
from planted.right import RIGHT
from planted.sources import made_up
from torch.utils.data import DataLoader

import repro
from repro import Data, Keras
from repro.checking.check import check_steps
from repro.checking.port import check_port
from repro.sources.recording.format import recording_beside
from repro.sources.recording.launch import record_source
from repro.training.assembly import Conditions
from repro.verdict.steps import Aspect

SHARED_CASES = sorted((SHARED / "cases" / "ports").glob("*/source.py"))


def stored(port):
    return recording_beside(record_sources.HERE / "recordings" / f"{port.func.__name__}.py")


def checked(port, recording=None):
    return check_steps(port(), recording or stored(port), Conditions())


def as_if_nothing_was_drawn(recording):
    return structs.replace(recording, fits=[structs.replace(fit, data_is_drawn=False) for fit in recording.fits])


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_port_matches(name):
    check = checked(RIGHT[name])
    assert check.result == "matches", check.differences + check.unchecked


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named_first(name):
    mistake = MISTAKES[name]
    recording = stored(mistake.port)
    if name in LIKE_ANOTHER_DRAW:
        assert checked(mistake.port, recording).result == "matches"
        recording = as_if_nothing_was_drawn(recording)
    check = checked(mistake.port, recording)
    assert check.result == "differs", check.unchecked
    first = check.differences[0]
    assert first.aspect is mistake.aspect, first
    assert mistake.subject in first.subject
    assert first.place.startswith(mistake.place)
    assert first.keras != first.ours
    assert first.remark


def test_dropout_may_stay_on_in_evaluation_if_the_sources_does():
    check = checked(partial(ports.monte_carlo))
    assert check.result == "matches", check.differences


@pytest.mark.parametrize("mean_comes_first", [True, False])
def test_a_variational_model_matches(mean_comes_first):
    check = checked(partial(ports.variational, mean_comes_first=mean_comes_first))
    assert check.result == "matches", check.differences + check.unchecked


@pytest.mark.parametrize(("shape", "count"), [((3,), "3"), ((-1, 1), "16")])
def test_noise_that_is_shared_differs(shape, count):
    def noise(mean):
        return torch.randn([len(mean) if size == -1 else size for size in shape])

    (difference,) = checked(partial(ports.variational, noise)).differences
    assert (difference.keras, difference.ours) == ("48", count)


def test_a_loader_that_does_not_shuffle_differs():
    def data():
        loaders = right.picture_loaders()
        return Data(DataLoader(loaders.train.dataset, batch_size=8), validation=loaders.validation)

    (difference,) = checked(partial(ports.cnn, data=data)).differences
    assert difference.remark == "give the DataLoader shuffle=True"


def test_shuffling_once_differs_from_a_release_that_shuffles_in_each_epoch():
    port = partial(ports.mlp, shuffle="once")
    assert checked(port).result == "matches"
    (difference,) = checked(port, structs.replace(stored(port), printed_by="3.12.0")).differences
    assert (difference.keras, difference.ours) == ("True", "once")


@pytest.mark.parametrize(("columns", "result"), [([5, 0, 3, 1, 2, 4], "matches"), ([5, 5, 3, 1, 2, 4], "differs")])
def test_the_columns_of_a_table_may_come_in_any_order(columns, result):
    x, y = ports.one_hot_clusters()
    port = partial(ports.mlp, data=(x[:, columns], y))
    assert checked(port, as_if_nothing_was_drawn(stored(port))).result == result


def test_targets_that_are_a_step_early_differ_though_one_of_them_repeats():
    def data():
        x, y = made_up.windows()
        y = np.roll(y, 1, axis=0)
        y[100] = y[101]
        return Data((x[:160], y[:160]), validation=(x[160:], y[160:]))

    subjects = [item.subject for item in checked(partial(ports.forecast, data=data)).differences]
    assert "the number of recorded rows that have their own target" in subjects


def test_a_layer_of_the_sources_own_may_have_the_name_of_one_of_keras():
    port = partial(ports.cnn)
    recording = stored(port)
    (fit,) = recording.fits
    layers = [structs.replace(layer, config={}) if "Normalization" in layer.kind else layer for layer in fit.layers]
    assert checked(port, structs.replace(recording, fits=[structs.replace(fit, layers=layers)])).result == "matches"


def test_explain_says_what_the_step_check_could_not_compare():
    shutil.copy(record_sources.HERE / "recordings" / "variational.recording.json", "mine.recording.json")
    write("mine.py", "import torch\nfrom planted import ports\nexperiment = ports.variational(torch.rand_like)")
    assert "step-incomplete" in [doubt.kind for doubt in repro.explain("mine.py").doubts]


def test_an_optimiser_that_cannot_run_on_one_weight_is_left_to_the_recorded_steps():
    check = checked(partial(ports.mlp, optimizer=Keras("2.15").optimizer("nadam")))
    assert [item.aspect for item in check.differences] == [Aspect.UPDATES]


def test_torchs_formula_differs_where_it_changes_the_steps():
    optimizer = partial(torch.optim.AdamW, lr=0.003, weight_decay=0.05, eps=1e-7)
    (difference,) = checked(partial(ports.attention, optimizer=optimizer)).differences
    assert "torch's formula changes this model's steps" in difference.remark


@pytest.mark.slow
@pytest.mark.parametrize("source", record_sources.SOURCES)
def test_a_new_recording_judges_as_the_stored_one(source):
    pytest.importorskip("tensorflow")
    recording = record_sources.record(source)
    for name, port in RIGHT.items():
        if port.func.__name__ == source:
            assert checked(port, recording).result == "matches", name
    for name, mistake in MISTAKES.items():
        if mistake.port.func.__name__ == source and name not in LIKE_ANOTHER_DRAW:
            assert checked(mistake.port, recording).result == "differs", name


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("source", SHARED_CASES, ids=lambda source: source.parent.name)
def test_ports_from_public_bug_reports(source):
    pytest.importorskip("tensorflow")
    recording = record_source(source, fit=None, count=None, python=None, time_limit=600, progress=lambda _: None)
    assert check_port(source.with_name("right.py"), recording, Conditions()).result == "matches"
    if source.with_name("wrong.py").exists():
        assert check_port(source.with_name("wrong.py"), recording, Conditions()).result == "differs"
