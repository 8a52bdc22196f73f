"""A saved spread belongs to the references and settings that it was made from."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import DATA, edited, write

import repro

PORT = (DATA / "format-1" / "tiny.py").read_text()
SPREAD, REFERENCES = Path("tiny.spread.json"), Path("tiny.references.json")


def set_rate(rate):
    write("tiny.py", edited(PORT, "lr=0.01", f"lr={rate}"))


def run(**options):
    return repro.run("tiny.py", jobs=1, threads=1, **options)["tiny"]


def import_source(rate):
    """References from one run at this rate."""
    losses = run(lr=rate, seed=999, seeds=1).curves[0].median
    figures = [{"metric": "loss", "text": f"{loss:.4f}", "epoch": epoch} for epoch, loss in enumerate(losses, 1)]
    REFERENCES.write_text(json.dumps({"format": 1, "figures": figures}))


@pytest.fixture
def old_spread(own_folder):
    shutil.copytree(DATA / "format-1", ".", dirs_exist_ok=True)


@pytest.fixture
def new_spread(old_spread):
    SPREAD.unlink()
    assert run(seeds=1).verdict == "inconclusive"
    assert run(save_spread=True).verdict == "reproduced"


def test_one_seed_is_judged_against_it_also_after_a_change_of_code(new_spread):
    outcome = run(seed=500)
    assert (outcome.verdict, outcome.seeds, outcome.notes) == ("reproduced", 1, [])
    assert "rule out twice and half" in outcome.sharpness
    set_rate(0.001)
    outcome = run()
    assert outcome.seeds == 8  # one might have been a rare run
    assert outcome.verdict == "differs" and outcome.notes == ["The spread is of runs with lr 0.01, not 0.001."]


@pytest.mark.parametrize(("spread", "cause"), [("old_spread", "outside the spread"), ("new_spread", "now they have")])
def test_after_other_references_it_counts_as_none(request, spread, cause):
    request.getfixturevalue(spread)
    import_source(0.002)
    stale = [run(seeds=1), run(seeds=20)]
    SPREAD.unlink()
    without = [run(seeds=1), run(seeds=20)]
    assert [outcome.verdict for outcome in stale] == ["inconclusive", "differs"]
    for outcome, control in zip(stale, without, strict=True):
        assert (outcome.checks, outcome.finals, outcome.reason) == (control.checks, control.finals, control.reason)
        assert cause in outcome.notes[0] and "--save-spread" in outcome.notes[0]


def test_it_is_not_used_for_a_source_that_is_only_similar(new_spread):
    import_source(0.0102)
    assert run(seeds=1).verdict == "inconclusive"


def test_it_has_to_cover_every_printed_number(old_spread):
    references = json.loads(REFERENCES.read_text())
    references["figures"].append({"metric": "accuracy", "text": "0.8000", "epoch": 6})
    REFERENCES.write_text(json.dumps(references))
    assert "references without accuracy, epoch 6" in run(seeds=1).notes[0]


def test_it_survives_edits_that_leave_the_numbers_alone(new_spread):
    references = json.loads(REFERENCES.read_text())
    REFERENCES.write_text(json.dumps(references | {"source": "renamed.ipynb", "figures": references["figures"][1:]}))
    assert run(seed=500).verdict == "reproduced"


def test_a_save_is_judged_against_the_source_alone(old_spread):
    assert run(seeds=20, save_spread=True).basis == "our own 20 seeds"
    saved = SPREAD.read_bytes()
    set_rate(0.03)
    outcome = run(seeds=20, save_spread=True)
    assert outcome.verdict == "differs" and outcome.basis == "our own 20 seeds"
    assert SPREAD.read_bytes() == saved


def test_a_changed_setting_gets_a_second_look(new_spread):
    set_rate(0.0101)
    outcome = run()
    assert (outcome.verdict, outcome.seeds) == ("reproduced", 8)


def test_saving_again_and_again_cannot_walk_to_another_rate(new_spread):
    set_rate(0.0175)
    assert run(seeds=20, save_spread=True).verdict != "reproduced"


@pytest.mark.parametrize(("option", "value"), [("--lr", 0.011), ("--epochs", 7), ("--batch-size", 31)])
def test_it_cannot_be_saved_under_an_override(cli, old_spread, option, value):
    refused = cli("run", "tiny.py", "--seeds", 20, "--save-spread", option, value)
    assert refused.status == 2 and option in refused.err
    assert not Path("results").exists()
