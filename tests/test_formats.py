"""Files as version 0.1.0 wrote them, and files that no release wrote."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import DATA

import repro
from repro import References, ReproError
from repro.files import read_json, write_json
from repro.measurements import Measurements
from repro.runs.store import Folder


@pytest.fixture(autouse=True)
def format_1(own_folder):
    shutil.copytree(DATA / "format-1", ".", dirs_exist_ok=True)


def test_a_run_of_format_1_opens_whole(cli):
    shown = cli("show", "run", "--all", "--json", "--csv", "all.csv")
    assert (shown.status, shown.json["format"], shown.first["matched"]) == (0, 1, 6)
    assert len(Path("all.csv").read_text().splitlines()) == 1 + 6 * 4
    assert "Confusion matrix" in repro.load("run").report().read_text()
    assert [movement.status for movement in repro.compare("run", "run").movements] == ["same"] * 4
    assert len(read_json(Path("run/tiny/references.json"), References, "").spread.seeds) == 20


def test_a_seed_of_format_1_is_migrated():
    seed = Folder(Path("run")).read_seed("tiny", 100)
    assert seed.fits[0].steps == [10] * 6
    write_json(Path("again.json"), seed)
    assert json.loads(Path("again.json").read_text())["format"] == 2
    assert read_json(Path("again.json"), Measurements, "") == seed


def test_a_verdict_of_format_1_is_migrated():
    stored = [final.get("grain", 0) for final in json.loads(Path("run/tiny/verdict.json").read_text())["finals"]]
    assert [final.resolution for final in repro.load("run")["tiny"].finals] == stored and any(stored)


def test_references_and_a_spread_of_format_1_let_one_seed_decide():
    outcome = repro.run("tiny.py", seed=100)["tiny"]
    assert (outcome.verdict, outcome.seeds) == ("reproduced", 1)
    assert "saved without controls" in outcome.notes[0]
    assert outcome.basis.startswith("20 runs of this port")
    assert repro.run("tiny.py", seed=100, lr=0.001).verdict == "differs"


def test_each_format_has_its_own_version():
    for name in ("tiny.spread.json", "tiny.references.json"):
        assert References.beside("tiny.py").spread
        Path(name).write_text(Path(name).read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(ReproError, match=r"references\.json has format 2.*Upgrade"):
        References.beside("tiny.py")


@pytest.mark.parametrize("file", ["run.json", "tiny/verdict.json", "tiny/seed-100.json"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "damaged"),
        ('{"format": 1, "na', "damaged"),
        ("[]", "damaged"),
        ('{"format": 0}', "damaged"),
        ('{"format": 1}', "damaged"),
        ('{"format": 1, "fits": [{}]}', "damaged"),
        ('{"format": 99}', "Upgrade"),
    ],
)
def test_a_damaged_result_is_named(cli, file, content, message):
    Path("run", file).write_text(content)
    refused = cli("show", "run", "--csv", "all.csv")
    assert refused.status == 2 and file in refused.err and message in refused.err
