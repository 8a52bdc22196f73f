"""A run trains the seeds and the controls that its verdict needs."""

import json
import shutil
from pathlib import Path

import builder
import numpy as np
import pytest
import torch
from conftest import DATA, edited, write
from msgspec import structs

import repro
from repro import References, Threshold
from repro.data.splits import CPU
from repro.experiment.references import Fact, Figure
from repro.runs.store import Folder
from repro.training.assembly import Conditions
from repro.training.loop import load_data, train_fit
from repro.verdict import stages

PORT = (DATA / "format-1" / "tiny.py").read_text()


@pytest.fixture
def tiny(own_folder):
    shutil.copy(DATA / "format-1" / "tiny.references.json", ".")
    return write("tiny.py", PORT)


def test_a_right_port_gets_twenty_seeds_and_controls(cli, tiny):
    finished = cli("run", tiny, "--json")
    assert (finished.first["verdict"], finished.first["seeds"]) == ("reproduced", 20)
    assert "rule out twice and half" in finished.first["sharpness"]
    assert "training 19 more seeds, which takes about" in finished.err and "20 controls" in finished.err
    in_one_process = repro.run(tiny, jobs=1)
    assert in_one_process["tiny"].checks == repro.load(finished.json["id"])["tiny"].checks
    assert "--seeds" not in in_one_process.command


def test_a_cheap_fit_gets_more_seeds_before_it_differs(tiny, monkeypatch):
    monkeypatch.setattr(stages, "MOST_SEEDS", 30)
    write(tiny, edited(PORT, "lr=0.01", "lr=0.001"))
    assert [repro.run(tiny, jobs=1, **options)["tiny"].seeds for options in ({}, {"seeds": 20}, {"lr": 1e-4})] == [
        30,
        20,
        20,
    ]
    monkeypatch.setattr(stages, "MOST_WORK", 100)
    outcome = repro.run(tiny, jobs=1)["tiny"]
    assert (outcome.verdict, outcome.seeds) == ("differs", 20)


def test_one_seed_is_enough_where_more_could_change_nothing():
    figures = [Figure("loss", "1.0", epoch=1)]
    other_model = References(figures=figures, facts=[Fact("total params", "7")])
    other_metric = References(figures=[Figure("loss", "1.0", epoch=9)])
    for description in (
        {"references": other_model},
        {"references": other_metric},
        {"thresholds": [Threshold("loss", at_most=9)]},
    ):
        assert builder.outcome(builder.fit(), **description).seeds == 1


def test_a_resumed_run_goes_through_the_same_stages(cli, tiny):
    whole = repro.run(tiny, jobs=1)
    folder = Folder(whole.folder)
    folder.verdict_file("tiny").unlink()
    folder.update_entry(structs.replace(whole.record.experiments[0], controls=0))
    for file in [*whole.folder.glob("tiny/rate-*/*"), *whole.folder.glob("tiny/seed-1?.json")]:
        file.unlink()

    so_far = cli("show")
    assert so_far.status == 1 and "It never finished (10 of 20 seeds)" in so_far.words and "--resume" in so_far.words
    median = np.median([run.fits[0].curves["loss"][-1] for run in folder.read_seeds("tiny")])
    assert f"{median:.4f}" in so_far.out and "numbers match" not in so_far.words
    assert "<svg" in repro.load().report().read_text()
    assert not repro.compare(whole, repro.load()).same
    assert repro.resume(whole.folder)["tiny"].checks == whole["tiny"].checks


keras = builder.keras
RATES = {
    "plain": lambda rate: {"optimizer": keras.optimizer("adam", lr=rate)},
    "torch's": lambda rate: {"optimizer": lambda weights: torch.optim.SGD(weights, lr=rate)},
    "set in each epoch": lambda rate: {"schedule": lambda epoch, _: rate / (1 + epoch)},
    "scheduled": lambda rate: {"optimizer": keras.optimizer("sgd", lr=keras.schedules.ExponentialDecay(rate, 2, 0.5))},
    "warmed up from 0": lambda rate: {"optimizer": keras.optimizer("sgd", lr=lambda step: rate * step)},
}


@pytest.mark.parametrize("settings", RATES.values(), ids=RATES)
def test_a_control_is_the_fit_at_another_rate(settings):
    def losses(rate, factor):
        fit = builder.fit(epochs=4, batch_size=5, **settings(rate))
        return train_fit(fit, load_data(fit, CPU), 0, Conditions(rate_factor=factor)).measured.curves["loss"]

    assert losses(0.01, 2) == pytest.approx(losses(0.02, 1), rel=1e-6)
    assert losses(0.01, 2) != pytest.approx(losses(0.01, 1), rel=1e-3)


DRAWING = """
import numpy as np
from pathlib import Path
from torch import nn
from repro import Experiment, Fit, Keras, References

keras = Keras("3")
x = np.linspace(0, 1, 400)[:, None]
{top}

def data():
    with Path("loads").open("a") as file:
        file.write("+")
    {inside}
    return x[rows], x[rows]

still = keras.optimizer("sgd", learning_rate=0.0)
model = lambda: keras.initialised(nn.Linear(1, 1), "zeros")
fit = Fit(model=model, data=data, loss=keras.loss("mse"), optimizer=still, batch_size=16, shuffle=False)
experiment = Experiment(fit, references=References({printed}))
"""
MASK = "rows = np.random.rand(400) < 0.8"


def drawing(top="", inside="pass", printed=""):
    return write("drawing.py", DRAWING.format(top=top, inside=inside, printed=printed))


def losses(file, **options):
    return repro.run(file, **{"jobs": 1} | options)["drawing"].finals[0].values


@pytest.mark.parametrize("place", ["top", "inside"])
@pytest.mark.parametrize("draw", [MASK, "rows = np.random.default_rng().permutation(400)[:300]"])
def test_random_data_is_drawn_anew_for_each_seed(place, draw):
    file = drawing(**{place: draw})
    together = losses(file, seeds=3)
    assert len(set(together)) == 3
    assert losses(file, seed=2, seeds=1, threads=1) == together[2:]


def test_data_that_draws_nothing_is_loaded_once():
    assert len(set(losses(drawing(inside="rows = np.random.default_rng(0).permutation(400)[:300]"), seeds=3))) == 1
    assert Path("loads").read_text() == "+"


def test_data_under_its_own_seed_stays_the_same():
    assert len(set(losses(drawing(inside=f"np.random.seed(1); {MASK}"), seeds=3))) == 1


@pytest.mark.parametrize(
    ("draw", "rows", "status"),
    [(MASK, 335, "ok"), (MASK, 200, "miss"), ("rows = np.random.permutation(400)[:320]", 335, "miss")],
)
def test_a_split_of_random_size_may_have_other_rows(draw, rows, status):
    file = drawing(inside=draw, printed=f"train_samples={rows}, steps_per_epoch={-(-rows // 16)}")
    assert [check.status for check in repro.run(file, seeds=10, jobs=1)["drawing"].checks] == [status, status]


def test_a_chart_is_scaled_to_its_curves(tiny):
    run = repro.run(tiny, jobs=1, seeds=8)
    before = run.report().read_text().count("<text")
    file = Folder(run.folder).verdict_file("tiny")
    verdict = json.loads(file.read_text())
    for check in verdict["checks"]:
        check["high"] = 1e10
    file.write_text(json.dumps(verdict))
    charts = "".join(part.partition("</svg>")[0] for part in repro.load().report().read_text().split("<svg")[1:])
    assert charts.count("<text") == before and "e+" not in charts
