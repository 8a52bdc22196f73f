"""What a recording beside a port does to `run`, `explain`, `record` and the report."""

import shutil
from pathlib import Path

import pytest
from conftest import write
from msgspec import structs
from planted.record_sources import HERE

import repro
from repro import References
from repro.experiment.references import Figure, references_path
from repro.files import write_json
from repro.sources.recording import launch
from repro.sources.recording.format import Component, recording_beside, recording_path

RECORDING = recording_beside(HERE / "recordings" / "mlp.py")
GELU = 'layers={"relu": nn.GELU}'
OUT_OF_ORDER = "The cells ran out of order: cell 2 has the execution count 9, and cell 3 has 4."


@pytest.fixture(autouse=True)
def importable_ports(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HERE.parent), prepend=":")


def port(arguments="", *, recording=RECORDING, printed_loss=None, thresholds=""):
    file = write(
        "mine.py",
        f"""
        from planted.ports import mlp_fit
        from torch import nn
        from repro import Experiment, References, Threshold

        experiment = Experiment(mlp_fit({arguments}), references=References.beside(__file__), thresholds=[{thresholds}])
        """,
    )
    figures = [Figure("loss", printed_loss, epoch=4)] if printed_loss else []
    write_json(references_path(file), References(figures=figures))
    if recording:
        write_json(recording_path(file), recording)
    return file


def outcome(file, **options):
    return repro.run(file, jobs=1, progress=False, **options).experiments[0]


def with_own_callback():
    fit = RECORDING.fits[0]
    fit = structs.replace(fit, callbacks=[*fit.callbacks, Component("Annealer", is_custom=True)])
    return structs.replace(RECORDING, fits=[fit])


@pytest.fixture
def usual_loss():
    """What the right port prints in its last epoch."""
    curves = outcome(port(recording=None), seeds=5).curves
    return next(f"{curve.median[-1]:.4f}" for curve in curves if curve.metric == "loss")


def test_a_difference_decides_although_the_numbers_are_plausible(cli, usual_loss):
    assert outcome(port(GELU, recording=None, printed_loss=usual_loss), seeds=20).first_miss is None
    result = cli("run", port(GELU, printed_loss=usual_loss), "--json")
    assert (result.status, result.first["verdict"], result.first["seeds"]) == (1, "differs", 1)
    (difference,) = result.first["step_check"]["differences"]
    assert difference["place"] == "model.relu (GELU)"
    for part in ("place", "keras", "ours", "remark"):
        assert difference[part] in result.first["reason"]


def test_a_match_without_printed_numbers_is_reproduced(cli):
    result = cli("run", port())
    assert result.status == 0
    assert "mine: reproduced (step check matches" in result.words
    assert "matches mlp.py in Keras 3.16.0" in result.words


@pytest.mark.parametrize("seeds", [1, 20])
def test_a_match_with_plausible_numbers_is_reproduced(usual_loss, seeds):
    found = outcome(port(printed_loss=usual_loss), seeds=seeds)
    assert found.verdict == "reproduced"
    assert any("alone decides" in note for note in found.notes) == (seeds == 1)


def test_a_match_with_implausible_numbers_blames_the_saved_output():
    recording = structs.replace(RECORDING, doubts=[OUT_OF_ORDER])
    found = outcome(port(recording=recording, printed_loss="7.5000"), seeds=20)
    assert (found.verdict, found.step_check.result) == ("differs", "matches")
    assert "probably came from other code, data or weights" in found.reason
    assert OUT_OF_ORDER in found.reason


def test_a_threshold_holds_despite_a_match():
    found = outcome(port(thresholds='Threshold("loss", at_most=0.0001)'))
    assert found.verdict == "differs"
    assert "other code" not in found.reason


@pytest.mark.parametrize(("printed_loss", "verdict"), [(None, "inconclusive"), ("9.0000", "differs")])
def test_an_incomplete_check_leaves_the_verdict_to_the_numbers(printed_loss, verdict):
    found = outcome(port(recording=with_own_callback(), printed_loss=printed_loss), seeds=20)
    assert (found.verdict, found.step_check.result) == (verdict, "incomplete")
    assert any("Annealer could not be compared" in note for note in found.notes)


@pytest.mark.parametrize(("rate", "verdict"), [(0.01, "reproduced"), (0.0105, "differs")])
def test_the_rate_of_the_run_is_the_one_that_is_checked(rate, verdict):
    found = outcome(port(), lr=rate)
    assert found.verdict == verdict
    assert ("lr=0.0105" in found.reason) == (verdict == "differs")


def test_the_check_leaves_training_as_it_is():
    without = outcome(port(recording=None), seeds=2)
    checked = outcome(port(), seeds=2)
    assert without.step_check is None
    assert checked.step_check.result == "matches"
    assert checked.curves == without.curves


@pytest.mark.parametrize("command", ["run", "explain"])
@pytest.mark.parametrize("damage", ["cut short", "another document", "an array"])
def test_a_damaged_recording_is_named_with_its_remedy(cli, command, damage):
    file = port()
    if damage == "an array":
        fit = RECORDING.fits[0]
        path = structs.replace(fit.optimizer.path)
        structs.force_setattr(path, "data", b"damaged")
        fit = structs.replace(fit, optimizer=structs.replace(fit.optimizer, path=path))
        port(recording=structs.replace(RECORDING, fits=[fit]))
    elif damage == "cut short":
        recording_path(file).write_bytes(recording_path(file).read_bytes()[:5000])
    else:
        shutil.copy(references_path(file), recording_path(file))
    result = cli(command, file)
    assert result.status == 2
    assert "mine.recording.json" in result.err
    assert "repro record" in result.err
    assert "Traceback" not in result.err


def test_explain_leads_with_the_place_and_its_fix():
    first, second = repro.explain(port(f"{GELU}, start=lambda model: model")).findings
    assert "keras.initialised" in second.fix
    assert "model.relu (GELU)" in first.evidence
    assert "activation='relu'" in first.fix


def test_explain_finds_nothing_in_a_port_that_matches():
    explanation = repro.explain(port())
    assert (explanation.findings, explanation.doubts) == ([], [])


def test_the_report_and_show_set_keras_beside_the_port(cli):
    cli("run", port('layers={"drop": lambda: nn.Dropout(0.2)}'))
    cli("report")
    (report,) = Path().rglob("*.html")
    assert "<td>the layer drop<td>Dropout(0.25)<td>Dropout(0.2)<td" in report.read_text()
    shown = cli("show", "--all")
    assert "Dropout(0.25) Dropout(0.2) differs" in shown.words


@pytest.fixture
def record(cli, monkeypatch):
    """`repro record`, with a stored recording in place of a run in TensorFlow."""

    def call(file, *options, recording=RECORDING):
        monkeypatch.setattr(launch, "record_source", lambda *_, **__: recording)
        return cli("record", HERE / "sources" / "mlp.py", "--for", file, *options)

    return call


def test_record_writes_the_recording_and_passes_a_right_port(record):
    file = port(recording=None)
    result = record(file)
    assert result.status == 0
    assert "The port matches mlp.py" in result.words
    assert recording_beside(file) == RECORDING


def test_record_fails_a_wrong_port_and_an_incomplete_check(record):
    wrong = record(port(GELU, recording=None), "--json")
    assert (wrong.status, wrong.json["result"]) == (1, "differs")
    assert wrong.json["differences"][0]["aspect"] == "layers"
    incomplete = record(port(), "--json", "--all", recording=with_own_callback())
    assert (incomplete.status, incomplete.json["result"]) == (1, "incomplete")
    assert {row["status"] for row in incomplete.json["compared"]} == {"same", "unchecked"}


def test_record_keeps_the_old_recording_if_nothing_could_be_recorded(cli):
    file = port()
    result = cli("record", "absent.py", "--for", file)
    assert result.status == 2
    assert "absent.py" in result.err
    assert recording_beside(file) == RECORDING
