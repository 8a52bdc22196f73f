"""The step check passes every right port, and names the place of every mistake."""

from functools import partial

import pytest
import torch
from conftest import SHARED, needs_shared
from msgspec import structs
from planted import ports, record_sources
from planted.mistakes import LIKE_ANOTHER_DRAW, MISTAKES
from planted.right import RIGHT

from repro.checking.check import check_steps
from repro.checking.port import check_port
from repro.sources.recording.format import recording_beside
from repro.sources.recording.launch import record_source
from repro.training.assembly import Conditions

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
