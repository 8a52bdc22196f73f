"""A run resumes after it has moved, and after it has saved a spread."""

import json
import shutil
from pathlib import Path

import pytest
from builder import module
from conftest import ROOT, TINY, write

import repro
from repro import ReproError
from repro.runs.store import Folder


def unfinish(run, name="tiny"):
    """Take the last seed and the verdict away, and return that seed's curves."""
    folder = Folder(run.folder)
    curves = folder.read_seed(name, 1).fits[0].curves
    folder.seed_file(name, 1).unlink()
    folder.verdict_file(name).unlink()
    return curves


def resumed_curves(path, name="tiny"):
    return Folder(repro.resume(path).folder).read_seed(name, 1).fits[0].curves


@pytest.fixture
def started(tmp_path, monkeypatch):
    write("project/ports/tiny.py", TINY)
    monkeypatch.chdir("project")
    run = repro.run("ports/tiny.py", seeds=2, jobs=1)
    return run, unfinish(run)


def test_the_results_move_alone(started, tmp_path):
    run, curves = started
    Path(tmp_path, "archive/old").mkdir(parents=True)
    assert resumed_curves(shutil.move(run.folder, tmp_path / "archive/old/renamed")) == curves


def test_the_project_moves_as_a_whole(started, tmp_path, monkeypatch):
    run, curves = started
    monkeypatch.chdir(tmp_path)
    Path("project").rename("moved")
    assert resumed_curves(f"moved/results/{run.id}") == curves


def test_a_download_resumes_in_another_checkout_and_runs_no_namesake(started, tmp_path, monkeypatch):
    run, curves = started
    monkeypatch.chdir(tmp_path)
    shutil.copytree("project/ports", "checkout/ports")
    shutil.copytree(run.folder, "downloads/artifact/run")
    shutil.rmtree("project")
    write("downloads/ports/tiny.py", "raise SystemExit('a namesake ran')")
    monkeypatch.chdir("checkout")
    assert resumed_curves("../downloads/artifact/run") == curves


def test_a_missing_file_is_named(started):
    Path("ports/tiny.py").unlink()
    with pytest.raises(ReproError, match=r"Cannot find tiny\.py"):
        repro.resume(started[0].id)


def test_no_stored_path_holds_the_users_name(monkeypatch):
    monkeypatch.setenv("LOGNAME", "someone")
    file = write("scratch/someone/tiny.py", TINY).resolve()
    Path("work").mkdir()
    monkeypatch.chdir("work")
    run = repro.run(file, seeds=2, jobs=1)
    curves = unfinish(run)
    assert "someone" not in (run.folder / "run.json").read_text()
    assert resumed_curves(run.id) == curves


def test_a_saved_spread_is_no_change_but_an_original_one_is():
    spread = json.loads((ROOT / "experiments" / "mnist_cnn.spread.json").read_text())
    write("tiny.references.json", '{"format": 1}')
    write("tiny.py", module(judged_by="references=References.beside(__file__)"))
    run = repro.run("tiny.py", seeds=2, jobs=1)
    curves = unfinish(run)
    write("tiny.spread.json", json.dumps(spread | {"original": True}))
    with pytest.raises(ReproError, match="references of tiny changed"):
        repro.resume(run.id)
    write("tiny.spread.json", json.dumps(spread | {"original": False}))
    assert resumed_curves(run.id) == curves


def test_checking_the_data_does_not_change_it():
    generator = "import torch\ngenerator = torch.Generator().manual_seed(1)\n"
    write("tiny.py", generator + module(inputs="torch.randn(200, 3, generator=generator)"))
    run = repro.run("tiny.py", seeds=2, jobs=1)
    curves = unfinish(run)
    assert resumed_curves(run.id) == curves


def test_a_change_to_a_neighbour_that_is_imported_late_is_refused():
    write("net.py", "")
    run = repro.run(write("tiny.py", module(in_model="import net")), seeds=2, jobs=1)
    unfinish(run)
    write("net.py", "WIDTH = 3")
    with pytest.raises(ReproError, match="code of tiny changed"):
        repro.resume(run.id)
