import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from builder import module
from conftest import ROOT, TINY, finish, start, write

import repro

REFERENCE = ROOT / "results" / "reference"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run mnist_cn", "Did you mean 'mnist_cnn'?"),
        ("run hello_world missing.py", "no file or folder missing.py"),
        ("run", "Name an experiment"),
        ("run .", "No file in"),
        ("rnu all", "Did you mean 'run'?"),
        ("run all --device cuda:99", "is absent"),
        ("run all --device gpu", "Use cpu, cuda"),
        *((f"run all --lr={rate}", "--lr must be") for rate in ("0", "-1", "nan", "inf")),
        *(
            (f"run all --{option} 0", f"--{option} must be")
            for option in ("epochs", "batch-size", "seeds", "jobs", "threads")
        ),
        ("run all --seed -1", "--seed must be"),
        ("run all --epochs two", "invalid int value"),
        ("run all --eager --fast", "Choose one"),
        ("run all --partition main", "need --executor slurm"),
        ("run all --resume x", "Leave them out"),
        ("run all --results /dev/null/results", "Cannot write"),
        ("run all --junit /dev/null/junit.xml", "Cannot write"),
        ("run all --csv .", "Cannot write"),
        ("run all --data-dir nowhere", "missing or damaged"),
        ("run fashion_mlp --seeds 20 --save-spread", "original framework"),
        ("show", "no run of yours"),
        ("show nothing", "not a run"),
        ("explain all", "takes one experiment"),
        ("import nothing.ipynb", "Cannot read"),
    ],
)
def test_bad_usage_is_refused_before_any_training(cli, arguments, message):
    refused = cli(*arguments.split())
    assert (refused.status, refused.out) == (2, "") and message in refused.err
    assert not list(Path().iterdir())


def test_list(cli):
    assert [e["name"] for e in cli("list", "--json").json["experiments"]][-1] == "mnist_cnn"
    assert "Fashion-MNIST" in cli("list").out


def test_show_finds_the_latest_run_and_exits_as_it_did(cli):
    shutil.copytree(REFERENCE, "results/reference")
    assert cli("show").status == 2
    good, bad = cli("run", "manual_gradient", "--json"), cli("run", "manual_gradient", "--lr", 0.2, "--json")
    assert (good.status, bad.status) == (0, 1)
    assert cli("show", "--json") == bad
    assert cli("show", good.json["id"], "--json") == cli("show", good.json["folder"], "--json") == good


def test_the_committed_run_opens_whole(cli):
    shown = cli("show", REFERENCE, "--all", "--json", "--csv", "all.csv")
    assert shown.status == 0 and sum(experiment["matched"] for experiment in shown.json["experiments"]) == 1203


@pytest.mark.parametrize("command", ["--help", "list", f"show {REFERENCE}", f"report {REFERENCE} -o report.html"])
def test_viewing_needs_neither_torch_nor_scipy(command):
    script = "import sys; sys.modules.update(torch=None, scipy=None); from repro.cli import console; console()"
    assert subprocess.run([sys.executable, "-c", script, *command.split()], capture_output=True).returncode == 0


def test_a_crash_does_not_stop_the_rest_of_a_folder(cli):
    write("mine/a.py", module(in_model="raise SystemExit('gone')"))
    write("mine/b.py", module(top="from sizes import WIDTH", width="WIDTH"))
    write("mine/sizes.py", "WIDTH = 4")
    write("mine/script.py", "open('ran', 'w')")
    finished = cli("run", "mine", "--json")
    assert [e["verdict"] for e in finished.json["experiments"]] == ["failed", "reproduced"]
    assert finished.status == 1 and not Path("ran").exists()


def test_json_is_all_that_reaches_standard_output():
    write(
        "noisy.py",
        module(in_model="import os; print('from Python'); os.write(1, b'from C')"),
    )
    finished = finish(start("run", "noisy.py", "--seeds", 2, "--jobs", 2, "--json"))
    assert finished.first["verdict"] == "reproduced" and "from Python" in finished.err and "from C" in finished.err


def test_the_stored_command_repeats_the_run(cli):
    first = repro.run(write("my ports/tiny.py", TINY), seed=5, lr=0.02, batch_size=7)
    assert "my ports/tiny.py" in first.command
    again = cli(*shlex.split(first.command)[1:], "--json")
    assert again.first["final"] == first["tiny"].final


def test_assert_reproduces_fails_with_the_table():
    with pytest.raises(AssertionError, match=r"(?s)differs.*source +ours.*MISS"):
        repro.assert_reproduces("manual_gradient", lr=0.31)


def test_the_workflow_to_copy_needs_no_requirements_file():
    """setup-python fails if it is asked to cache and finds neither requirements.txt nor pyproject.toml."""
    workflow = (ROOT / ".github" / "workflows" / "ci.yml").read_text()
    part_to_copy, found, _ = workflow.partition("  checks:")
    assert found and "cache: pip" not in part_to_copy
