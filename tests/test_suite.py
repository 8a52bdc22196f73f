"""The five experiments at full size, trained once, through the real command."""

import getpass
import json
import socket

import pytest
from conftest import ROOT, finish, start

import repro

pytestmark = pytest.mark.full

NUMBERS = {"hello_world": 501, "manual_gradient": 42, "linear_regression": 610, "fashion_mlp": 20, "mnist_cnn": 30}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return finish(start("run", "all", "--json", cwd=tmp_path_factory.mktemp("suite")))


@pytest.fixture(scope="module")
def run(finished):
    return repro.load(finished.json["folder"])


def test_every_number_is_reproduced(finished):
    found = {e["name"]: (e["verdict"], e["checked"], e["matched"]) for e in finished.json["experiments"]}
    assert found == {name: ("reproduced", count, count) for name, count in NUMBERS.items()}
    assert (finished.status, finished.err) == (0, "")


def test_accuracy_thresholds(run):
    assert run["mnist_cnn"].final["val_accuracy"] >= 0.95
    assert run["fashion_mlp"].final["accuracy"] >= 0.855
    assert max(next(c for c in run["fashion_mlp"].curves if c.metric == "val_accuracy").median) >= 0.81
    bounds = [(c.low, c.status) for outcome in run.experiments for c in outcome.checks if c.kind == "threshold"]
    assert bounds == [(0.855, "ok"), (0.81, "ok"), (0.95, "ok")]


def test_the_cnn_takes_the_fast_path(run):
    assert run["mnist_cnn"].paths in (["compiled"], ["cuda-graph"])
    assert run["hello_world"].paths == ["eager"]


def test_the_table_is_plain_and_fits_80_columns(cli, run):
    for everything in ([], ["--all"]):
        shown = cli("show", run.folder, *everything).out
        assert max(map(len, shown.splitlines()[:-1])) <= 80 and "\x1b" not in shown
    assert len(shown.splitlines()) > sum(NUMBERS.values())
    assert "0.09100105223404244" in shown


def test_results_are_plain_versioned_and_anonymous(run):
    for file in run.folder.rglob("*.*"):
        text = file.read_text()
        document = json.loads(text, parse_constant=pytest.fail)
        assert document["format"] == (2 if file.name in ("run.json", "seed-0.json", "verdict.json") else 1)
        for private in (f"/{getpass.getuser()}/", f'"{getpass.getuser()}"', f'"{socket.gethostname()}"', str(ROOT)):
            assert private not in text


def test_the_report_is_small_and_has_the_pictures(run):
    page = run.report().read_text()
    assert len(page.encode()) < 2_000_000
    captions = {"the fitted line": 4, "cost curve": 1, "Sample images": 2, "Confusion matrix": 2, "Worst mistakes": 2}
    assert {caption: page.count(caption) for caption in captions} == captions
    assert "#1</span> 0" in page  # the image that the CNN's source shows is a zero
