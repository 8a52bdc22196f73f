"""Seeds that end at different epochs, fits that begin late, and the metrics of several outputs."""

import csv
import math
from pathlib import Path

import builder
import numpy as np
import pytest
import torch
from msgspec import structs
from torch import nn

import repro
from repro import References, Threshold
from repro.experiment.references import Figure, Spread
from repro.files import read_json, write_json
from repro.keras.callbacks import Callback
from repro.measurements import FitMeasurements, Hyperparameters, Key, Measurements, Reading, Structure
from repro.verdict.figures import Figures
from repro.verdict.judge import judge
from repro.verdict.movement import movements
from repro.verdict.spread import spread_of
from repro.verdict.statistics import Scale, Transform

PLANNED = 100


def made_up(seed, best=None, patience=3, speed=1.0):
    """A run whose validation loss is lowest at epoch `best`. With no patience it never stops."""
    random = np.random.default_rng(seed)
    best = best or int(random.integers(12, 22))
    epochs = np.arange(1, (best + patience if patience else PLANNED) + 1)
    luck = math.exp(0.01 * random.normal())
    loss = luck * (0.3 + 1 / (1 + speed * epochs))
    val_loss = luck * (0.5 + 0.002 * abs(epochs - best))
    fit = FitMeasurements(
        Hyperparameters(PLANNED, 1, 0.1, "SGD", "mse"),
        Structure([], [], 0, 0, {"train": (100, 1), "val": (100, 1)}, "float32"),
        "",
        {"loss": loss.tolist(), "val_loss": val_loss.tolist()},
        stopped_early=bool(patience),
    )
    return Measurements(seed, 0, fits=[fit])


def seeds(count=20, first=0, **options):
    return [made_up(seed, **options) for seed in range(first, first + count)]


def printed(curves, stopped_early=True, first_epoch=1):
    figures = [
        Figure(metric, f"{value:.6f}", epoch=epoch)
        for metric, curve in curves.items()
        for epoch, value in enumerate(curve, first_epoch)
    ]
    return References(figures=figures, stopped_early=stopped_early)


LATE = printed(made_up(99, best=25).fits[0].curves)  # it stops at epoch 28, which no seed reaches
CONTROLS = {factor: seeds(10, speed=factor) for factor in (2.0, 0.5)}


def test_a_right_port_need_not_reach_the_sources_last_epoch():
    runs = seeds()
    outcome = judge("x", runs, LATE, controls=CONTROLS)
    assert outcome.verdict == "reproduced", outcome.reason
    usual_end = int(np.median(outcome.last_epochs[0]))
    assert outcome.matched == outcome.checked == 2 * (usual_end + 1)
    assert outcome.checked + outcome.skipped == 2 * 28
    last = next(check for check in outcome.checks if check.label == "loss, last epoch")
    assert last.ours == outcome.final["loss"] == np.median([run.fits[0].curves["loss"][-1] for run in runs])


@pytest.mark.parametrize(
    ("mistake", "label"),
    [
        ({"patience": None}, "last epoch"),
        ({"patience": 10}, "epochs after the best val_loss"),
        ({"speed": 2}, "loss, curve"),
    ],
)
def test_a_wrong_port_differs(mistake, label):
    outcome = judge("x", seeds(**mistake), LATE)
    assert outcome.verdict == "differs"
    assert any(check.label.startswith(label) for check in outcome.checks if check.status == "miss")


def test_a_port_that_stops_where_the_source_went_on_differs():
    source = printed({"loss": made_up(99, patience=None).fits[0].curves["loss"]}, stopped_early=False)
    assert "the source went on to epoch 100" in judge("x", seeds(), source).reason


def test_a_log_that_was_cut_short_is_no_stop():
    source = printed({"loss": made_up(99).fits[0].curves["loss"][:4]}, stopped_early=False)
    assert judge("x", seeds(), source, controls=CONTROLS).verdict == "reproduced"


def test_no_range_goes_past_the_planned_epochs():
    stop = judge("x", [made_up(seed, best=2 + 12 * seed) for seed in range(8)], LATE).checks[-1]
    assert (stop.label, stop.status, stop.high) == ("last epoch", "wide", PLANNED)


def test_a_few_seeds_are_too_few():
    assert "at least 8 seeds" in judge("x", seeds(3), LATE).reason


def test_a_saved_spread_lets_one_seed_decide():
    write_json(Path("spread.json"), spread_of(Figures(LATE, seeds(), False, None), "a test", CONTROLS))
    references = structs.replace(LATE, spread=read_json(Path("spread.json"), Spread, ""))
    for best in (11, 17, 24):
        outcome = judge("x", [made_up(50, best)], references)
        assert (outcome.verdict, outcome.notes) == ("reproduced", [])
    assert judge("x", [made_up(50, patience=None)], references).verdict == "differs"


def test_runs_are_compared_at_their_own_last_epochs():
    first, same, other = (judge("x", runs, References()) for runs in (seeds(), seeds(first=20), seeds(speed=0.3)))
    assert [movement.status for movement in movements([(first, same)])] == ["same", "same"]
    assert [movement.status for movement in movements([(first, other)])] == ["moved", "same"]


class StopAt(Callback):
    def __init__(self, choose):
        self.choose = choose

    def on_train_begin(self, logs):
        self.last = self.choose()

    def on_epoch_end(self, epoch, logs):
        self.model.stop_training = epoch + 1 == self.last


def stopping_at(epoch):
    return builder.fit(epochs=9, callbacks=[StopAt(lambda: epoch)])


@pytest.mark.parametrize(("epoch", "verdict"), [(4, "differs"), (5, "reproduced"), (6, "differs"), (None, "differs")])
def test_a_deterministic_fit_stops_at_the_printed_epoch(epoch, verdict):
    references = printed({"loss": builder.curves(stopping_at(5))["loss"]})
    assert builder.outcome(stopping_at(epoch), references=references, deterministic=True).verdict == verdict


def test_every_view_shows_a_late_start_and_uneven_ends(cli):
    first = builder.fit(epochs=2)
    second = first.continued(initial_epoch=2, epochs=9, callbacks=[StopAt(lambda: int(torch.randint(4, 8, ())))])
    thresholds = [Threshold("loss", at_most=5, fit=2)]
    outcome = builder.outcome(first, second, thresholds=thresholds, options={"seeds": 8})
    ends = outcome.last_epochs[1]
    assert outcome.verdict == "reproduced" and len(set(ends)) > 1
    assert (outcome.curves[-1].first_epoch, len(outcome.curves[-1].median)) == (3, max(ends) - 2)
    cli("show", "--csv", "all.csv")
    rows = csv.DictReader(Path("all.csv").read_text().splitlines())
    epochs = [int(row["epoch"]) for row in rows if (row["seed"], row["fit"], row["metric"]) == ("0", "2", "loss")]
    assert epochs == list(range(3, ends[0] + 1))
    assert f"ending at epochs {min(ends)} to {max(ends)} of 9" in repro.load().report().read_text()


def test_printed_epochs_count_from_the_initial_epoch():
    late = builder.fit(initial_epoch=3, epochs=6)
    curve = {"loss": builder.curves(late)["loss"]}
    assert builder.outcome(late, references=printed(curve, False, 4), deterministic=True).verdict == "reproduced"
    assert "initial_epoch" in builder.outcome(late, references=printed(curve, False), deterministic=True).reason


def test_a_seed_that_outlasts_the_source_has_a_reading_of_its_last_epoch():
    figures = [Figure("loss", "1.5", epoch=2, readings=(Reading.RUNNING_MEANS,))]
    builder.outcome(stopping_at(5), references=References(figures=figures, stopped_early=True))
    run = repro.load()
    seed = read_json(next(run.folder.glob("*/seed-0.json")), Measurements, "")
    assert seed.value(Key("loss", epoch=5), Reading.RUNNING_MEANS) == pytest.approx(seed.fits[0].curves["loss"][-1])


@pytest.mark.parametrize(("steps", "verdict"), [(3, "reproduced"), (2, "differs")])
def test_an_epoch_may_be_short_where_the_data_runs_out(steps, verdict):
    fit = builder.fit(batch_size=2, epochs=3, steps_per_epoch=steps)  # Keras 3 takes 3, 2 and 3 steps
    description = {"references": References(steps_per_epoch=3), "thresholds": [Threshold("loss", at_most=5)]}
    assert builder.outcome(fit, keras=repro.Keras("3"), **description).verdict == verdict


def test_a_stream_that_is_read_in_part_has_no_count_of_rows():
    def batches():
        while True:
            yield builder.X[:2], builder.Y[:2]

    fit = builder.fit(model=lambda: nn.Linear(1, 1), data=repro.Data(batches), steps_per_epoch=3)
    description = {"references": References(train_samples=10), "thresholds": [Threshold("loss", at_most=50)]}
    assert builder.outcome(fit, **description).verdict == "reproduced"


def test_the_metric_of_one_output_is_judged_as_that_metric():
    values = np.array([0.4, 0.5])
    assert Scale.of(Key("val_kind_accuracy"), values) == Scale(Transform.ARCSINE_ROOT, -1)
    assert Scale.of(Key("price_loss"), values) == Scale(Transform.LOG, 1)
