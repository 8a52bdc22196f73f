"""Many seeds: workers, Slurm, and resuming after each kind of interruption."""

import errno
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from builder import module
from conftest import TINY, edited, finish, start, write

import repro
from repro import Experiment, Fit, Keras, Threshold
from repro.runs.store import Folder

SEEDS = 6
# While the file `hold` exists, a worker stops at any seed after 0 and 1, and leaves its process id behind.
HOLD = """
import os, time
def wait_while_held():
    while 2 <= torch.initial_seed() < 6 and os.path.exists("hold"):
        open(f"held-{os.getpid()}", "w").close()
        time.sleep(0.05)
"""
HELD = module(top=HOLD, in_model="wait_while_held()")


def values(run):
    return [final.values for final in run.experiments[0].finals]


@pytest.fixture
def uninterrupted():
    return values(repro.run(write("tiny.py", HELD), seeds=SEEDS, jobs=1, device="cpu", results="first"))


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def held_run(*options, workers=2):
    Path("hold").touch()
    process = start("run", "tiny.py", "--seeds", SEEDS, "--jobs", workers, "--device", "cpu", *options)
    wait_for(lambda: len(list(Path().glob("held-*"))) == workers or process.poll() is not None)
    assert process.returncode is None, finish(process)
    return process, [int(path.name[5:]) for path in Path().glob("held-*")]


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state[:1] not in ("", "Z")


def resumed(cli):
    Path("hold").unlink(missing_ok=True)
    folder = repro.load().folder
    kept = {path: path.stat().st_mtime_ns for path in folder.glob("*/seed-*.json")}
    assert 0 < len(kept) < SEEDS and cli("show").status == 1
    assert cli("run", "--resume", folder.name).status == 0
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    return values(repro.load())


def test_a_seed_does_not_depend_on_the_jobs_or_on_the_other_seeds(uninterrupted):
    assert values(repro.run("tiny.py", seeds=SEEDS, jobs=2, device="cpu")) == uninterrupted
    assert values(repro.run("tiny.py", seed=4, seeds=2, jobs=1, device="cpu")) == [row[4:] for row in uninterrupted]
    assert len(set(uninterrupted[0])) == SEEDS


def test_the_table_and_json_give_the_median(cli):
    found = cli("run", write("tiny.py", TINY), "manual_gradient", "--seeds", 3, "--jobs", 1, "--json").json[
        "experiments"
    ]
    assert [experiment["seeds"] for experiment in found] == [3, 1]
    assert found[0]["final"]["loss"] == sorted(values(repro.load())[0])[1]
    assert "median" in cli("show").out


def test_an_experiment_from_memory_reaches_the_workers():
    keras, x = Keras("3"), torch.randn(50, 2)
    fit = Fit(
        model=lambda: torch.nn.Linear(2, 2), data=(x, x), loss=keras.loss("mse"), optimizer=keras.optimizer("adam")
    )
    experiment = Experiment(fit, thresholds=[Threshold("loss", at_most=100)])
    apart, together = (repro.assert_reproduces(experiment, seeds=3, jobs=jobs) for jobs in (2, 1))
    assert values(apart) == values(together) and not Folder(apart.folder).scratch.exists()


@pytest.mark.full
@pytest.mark.parametrize(("stop", "workers"), [(signal.SIGINT, 1), (signal.SIGINT, 2), (signal.SIGKILL, 2)])
def test_resume_after_the_run_is_stopped(cli, uninterrupted, stop, workers):
    process, pids = held_run(workers=workers)
    process.send_signal(stop)
    finished = finish(process)
    wait_for(lambda: not any(map(is_alive, pids)))
    assert "Traceback" not in finished.err and (stop == signal.SIGKILL or "--resume" in finished.out)
    assert repro.load().verdict == "inconclusive"
    assert resumed(cli) == uninterrupted


@pytest.mark.full
def test_resume_after_a_worker_dies(cli, uninterrupted):
    process, pids = held_run()
    os.kill(pids[0], signal.SIGKILL)
    Path("hold").unlink()
    finished = finish(process)
    assert finished.status == 1 and "killed by signal 9. 2 of 6 seeds are missing" in finished.words
    assert resumed(cli) == uninterrupted


@pytest.fixture
def after_a_full_disk(cli, uninterrupted, monkeypatch):
    def fsync(_):
        if len(list(Path("results").glob("*/*/seed-*"))) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        return cli("run", "tiny.py", "--seeds", SEEDS, "--jobs", 1, "--device", "cpu")


def test_resume_after_a_full_disk(cli, uninterrupted, after_a_full_disk):
    assert after_a_full_disk.status == 2 and "No space left" in after_a_full_disk.err
    assert not list(Path().rglob("*.partial"))
    assert resumed(cli) == uninterrupted


@pytest.mark.parametrize(
    ("pattern", "old", "new"), [("tiny.py", "lr=0.05", "lr=0.06"), ("results/*/run.json", '"lr": null', '"lr": 0.1')]
)
def test_resume_refuses_a_change(cli, after_a_full_disk, pattern, old, new):
    (file,) = Path().glob(pattern)
    file.write_text(edited(file.read_text(), old, new))
    refused = cli("run", "--resume", repro.load().id)
    assert refused.status == 2 and "changed since the run began" in refused.err


def test_resume_refuses_other_data_and_retries_nothing_that_finished(cli):
    write("tiny.py", module(noise="float(open('noise').read())"))
    write("noise", "0.1")
    run = repro.run("tiny.py", seeds=2, jobs=1)
    write("noise", "0.2")
    assert cli("run", "--resume", run.id).status == 0
    (run.folder / "tiny" / "seed-1.json").unlink()
    assert "The data of tiny changed" in cli("run", "--resume", run.id).err


def queue():
    return subprocess.run(["squeue", "--noheader"], capture_output=True, text=True).stdout


@pytest.mark.slurm
@pytest.mark.full
class TestSlurm:
    def test_it_gives_the_local_numbers(self, uninterrupted):
        cluster = repro.Slurm(minutes=5)
        assert (
            values(repro.run("tiny.py", seeds=SEEDS, jobs=2, slurm=cluster, results="résultats à 100%"))
            == uninterrupted
        )

    def test_a_cancelled_job_is_reported_and_resumed(self, cli, uninterrupted):
        process, _ = held_run("--executor", "slurm")
        subprocess.run(["scancel", queue().split()[0].partition("_")[0]], check=True)
        finished = finish(process)
        assert finished.status == 1 and "was cancelled" in finished.words
        assert resumed(cli) == uninterrupted

    def test_ctrl_c_cancels_the_jobs(self, uninterrupted):
        process, _ = held_run("--executor", "slurm")
        process.send_signal(signal.SIGINT)
        assert finish(process).status == 1
        wait_for(lambda: not queue())

    def test_an_unknown_partition_is_named(self, cli):
        refused = cli("run", "hello_world", "--executor", "slurm", "--partition", "nowhere")
        assert refused.status == 2 and "partition" in refused.err
