"""What reaches Slurm, and seeds that a shared file system shows late. These tests need a real cluster."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from conftest import TINY, write

import repro
from repro import Slurm
from repro.runs import slurm
from repro.runs.store import Folder

pytestmark = [pytest.mark.slurm, pytest.mark.full]


def control(*words):
    return subprocess.run(["scontrol", *words], capture_output=True, text=True, check=True).stdout


@pytest.fixture
def submitted(monkeypatch):
    """Submit a run, cancel it at once, and give its job as Slurm describes it."""
    seen = {}

    def look_and_stop(array):
        seen.update(re.findall(r"(\w+)=(\S*)", control("show", "job", "--oneliner", array._id).splitlines()[0]))
        raise KeyboardInterrupt

    def submit(cluster, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        before = dict(os.environ)
        with pytest.raises(KeyboardInterrupt):
            repro.run(write("tiny.py", TINY), seeds=2, jobs=2, slurm=cluster)
        assert {name: os.environ[name] for name in before} == before
        return seen

    monkeypatch.setattr(slurm.SlurmArray, "running", look_and_stop)
    return submit


def test_the_users_variables_fill_in_what_is_left_out(submitted):
    job = submitted(Slurm(), SBATCH_TIMELIMIT="7", SBATCH_MEM_PER_NODE="1M", SBATCH_ACCOUNT="lab")
    assert (job["TimeLimit"], job["MinMemoryNode"], job["Account"]) == ("00:07:00", "1M", "lab")


def test_an_option_wins_over_its_variable(submitted):
    variables = {"SBATCH_TIMELIMIT": "7", "SBATCH_MEM_PER_CPU": "900T", "SBATCH_ACCOUNT": "lab"}
    job = submitted(Slurm(minutes=9, mem="1M", account="mine"), **variables)
    assert (job["TimeLimit"], job["MinMemoryNode"], job["Account"]) == ("00:09:00", "1M", "mine")


def test_the_script_has_the_quality_of_service_and_no_wckey(submitted):
    assert submitted(Slurm(qos="normal"))["TimeLimit"] == "01:00:00"
    script = next(Folder(repro.load().folder).scratch.rglob("*.sh")).read_text()
    assert "--qos=normal" in script and "wckey" not in script


@pytest.mark.parametrize(("flag", "value"), [("--constraint", "absent&missing"), ("--mem", "900T")])
def test_what_no_node_has_is_refused(cli, flag, value):
    refused = cli("run", "hello_world", "--executor", "slurm", flag, value)
    assert refused.status == 2 and f"Check {flag}" in refused.err


def test_variables_that_would_break_the_array_are_withheld(monkeypatch):
    harmful = {
        "SBATCH_ARRAY_INX": "5",
        "SBATCH_EXPORT": "NONE",
        "SBATCH_OUTPUT": "/dev/null/log",
        "SBATCH_WAIT": "1",
        "SLURM_JOB_ID": "424242",
        "SLURM_NTASKS": "64",
        "SLURM_MEM_PER_NODE": "999999999",
    }
    for name, value in harmful.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SBATCH_EXCLUSIVE", "")
    monkeypatch.setenv("FROM_THE_CALLER", "1")
    file = write("tiny.py", "import os\nos.environ['FROM_THE_CALLER']\n" + TINY)
    assert repro.run(file, seeds=2, jobs=2, slurm=Slurm(minutes=5)).reproduced


def test_a_job_imports_its_own_neighbour_and_gets_the_same_random_data():
    text = "import torch\nSHIFT = torch.rand(1)\n" + TINY.replace(
        "x.sum(1)", "x.sum(1) + __import__('net').ONE * SHIFT"
    )
    write("a/net.py", "ONE = 1")
    file = write("a/tiny.py", text)
    on_slurm, here = repro.run(file, threads=1, slurm=Slurm(minutes=5)), repro.run(file, threads=1)
    assert on_slurm.reproduced and on_slurm["tiny"].final == here["tiny"].final


def hide_seeds(patch, until):
    """This process sees no seed until then, as when NFS serves an old listing."""
    stored_seeds = Folder.stored_seeds
    patch.setattr(Folder, "stored_seeds", lambda folder, name: stored_seeds(folder, name) if until() else [])


def test_a_seed_that_shows_late_is_waited_for(monkeypatch):
    looks_after_the_end = []

    def has_looked_three_times():
        queue = subprocess.run(["squeue", "--noheader"], capture_output=True, text=True, check=True).stdout
        if list(Path("results").glob("*/tiny/seed-*")) and not queue:
            looks_after_the_end.append(True)
        return len(looks_after_the_end) > 3

    hide_seeds(monkeypatch, has_looked_three_times)
    assert repro.run(write("tiny.py", TINY), slurm=Slurm(minutes=5)).reproduced


def test_a_stored_failure_does_not_outlive_the_seeds_arrival(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(slurm, "LATE_FILE_SECONDS", 0)
        hide_seeds(patch, lambda: False)
        run = repro.run(write("tiny.py", TINY), slurm=Slurm(minutes=5))
    assert run.verdict == "failed" and "have not appeared" in run["tiny"].reason
    assert repro.load().verdict == "inconclusive" and "--resume" in repr(repro.load())
    monkeypatch.setenv("PATH", "")  # judging them needs no cluster
    assert repro.resume(run.id).reproduced
