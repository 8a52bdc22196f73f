"""The rules, on made-up measurements and on the original frameworks' own runs."""

import math
from collections import Counter

import numpy as np
import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from scipy.stats import binom

from repro import References, Threshold
from repro.experiment.references import Column, Figure, Spread
from repro.measurements import FitMeasurements, Hyperparameters, Key, Layer, Measurements, Structure
from repro.verdict.digits import half_units
from repro.verdict.judge import judge
from repro.verdict.movement import movements
from repro.verdict.statistics import Trial, allowed_distance, allowed_range, covariance_of, whitening
from repro.verdict.structure import structure_checks
from repro.views.cells import tally

MLP = References.beside(ROOT / "experiments" / "fashion_mlp.py")
CURVE, STD = np.array([1.0, 0.7, 0.5, 0.4, 0.35]), 0.02


def run(seed=0, untrained=2.3, **curves):
    structure = Structure([], [], 0, 0, {"train": (60000, 1), "val": (10000, 1)}, "float32")
    curves = {name: list(curve) for name, curve in curves.items()}
    fit = FitMeasurements(
        Hyperparameters(5, 1, 0.1, "SGD", "mse"), structure, "", curves, untrained={"loss": untrained}
    )
    return Measurements(seed, 0, fits=[fit])


def draws(random, count, shift=0.0, std=STD):
    """Curves whose epochs are correlated, as real ones are, shifted by so many standard deviations."""
    noise = 0.8 * random.normal(size=(count, 1)) + 0.6 * random.normal(size=(count, len(CURVE)))
    return CURVE * np.exp(std * (noise + shift))


def runs(curves):
    return [run(seed, loss=curve) for seed, curve in enumerate(curves)]


def printed(curve=CURVE, spread=None):
    figures = [Figure("loss", f"{value:.4f}", epoch=epoch) for epoch, value in enumerate(curve, 1)]
    if spread is None:
        return References(figures=figures)
    columns = [Column([figure.key], list(values)) for figure, values in zip(figures, spread.T, strict=True)]
    return References(figures=figures, spread=Spread("a test", True, list(range(len(spread))), columns))


def controls(random, shift=12, std=STD, count=10):
    return {2.0: runs(draws(random, count, -shift, std)), 0.5: runs(draws(random, count, shift, std))}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def references(random):
    return printed(spread=draws(random, 120))


@pytest.mark.parametrize(
    ("texts", "units"),
    [
        (["16.4883", "0.0011", "9.8120e-04"], [1e-4, 1e-4, 1e-8]),
        (["13.1854", "0.0847", "0.000173872", "8.8825e-06", "1.42126e-06", "0.0"], [1e-4, 1e-7, 1e-9, 1e-11, 1e-11, 0]),
        (["1.33680451", "1."], [1e-8, 1e-8]),
        (["0.0000", "0.5000", "nan"], [1e-4, 1e-4, 0]),
    ],
)
def test_dropped_zeros_do_not_loosen_a_figure(texts, units):
    assert half_units(texts) == pytest.approx([unit / 2 for unit in units], abs=0)


@given(st.lists(st.floats(1e-12, 1e6), min_size=1), st.sampled_from(["{:.4f}", "{:.6g}", "{:.4e}", "{:.9f}"]))
def test_a_printed_series_allows_its_true_values(values, form):
    texts = [form.format(value) for value in values]
    for value, text, unit in zip(values, texts, half_units(texts), strict=True):
        assert abs(float(text) - value) <= unit * (1 + 1e-9) + 1e-15 * value


@pytest.mark.parametrize(
    ("measured", "verdict", "reason"),
    [
        (run(loss=CURVE), "reproduced", ""),
        (run(loss=CURVE * [1, 1, 2, 2, 2]), "differs", "In epochs 3-5 it is 0.8243, and the source has 0.4121"),
        (run(loss=[*CURVE[:4], math.nan]), "differs", "epoch 5 is nan"),
        (run(loss=[*CURVE, math.inf]), "differs", "NaN or inf"),
        (run(loss=CURVE[:4]), "inconclusive", "ended before loss, epoch 5"),
        (run(mae=CURVE), "inconclusive", "was not measured"),
        (Measurements(0, 0, error="boom"), "failed", "boom"),
    ],
)
def test_verdicts(references, measured, verdict, reason):
    outcome = judge("x", [measured], references)
    assert outcome.verdict == verdict and reason in outcome.reason


def test_nothing_to_check_or_a_printed_nan_is_never_reproduced():
    assert judge("x", [run(loss=CURVE)], References()).verdict == "inconclusive"
    for deterministic in (False, True):
        assert judge("x", runs([[math.nan]] * 9), printed([math.nan]), (), deterministic).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("threshold", "verdict"),
    [
        (Threshold("accuracy", at_least=0.85), "differs"),
        (Threshold("accuracy", at_least=0.85, epoch="best"), "reproduced"),
        (Threshold("accuracy", at_most=0.85), "reproduced"),
        (Threshold("val_accuracy", at_least=0), "inconclusive"),
        (Threshold("accuracy", at_least=0, fit=2), "inconclusive"),
    ],
)
def test_thresholds_alone(threshold, verdict):
    assert judge("x", [run(accuracy=[0.5, 0.9, 0.8])], References(), [threshold]).verdict == verdict


def test_each_original_run_passes_against_the_others():
    verdicts = Counter()
    for index in range(len(MLP.spread.seeds)):
        curves = {}
        for column in MLP.spread.columns:
            curves.setdefault(column.keys[0].metric, []).append(column.values[index])
        others = [Column(column.keys, list(np.delete(column.values, index))) for column in MLP.spread.columns]
        spread = structs.replace(MLP.spread, seeds=MLP.spread.seeds[1:], columns=others)
        outcome = judge("x", [run(**curves)], structs.replace(MLP, spread=spread))
        assert outcome.verdict == "reproduced" or outcome.lacks == "seeds"
        verdicts[outcome.verdict] += 1
    assert verdicts["differs"] <= 1 and verdicts["reproduced"] >= 115


@pytest.mark.parametrize("seeds", [1, 2, 10, 100, 1000])
@pytest.mark.parametrize("shift", [0, 0.8, -0.8])
def test_more_seeds_are_never_flakier(random, seeds, shift):
    trials = min(400, 5000 // seeds)
    outcomes = (
        judge("x", runs(draws(random, seeds, shift)), printed(spread=draws(random, 120))) for _ in range(trials)
    )
    # As many failures as a rate of 1% explains, at most.
    assert sum(outcome.verdict != "reproduced" for outcome in outcomes) <= binom.ppf(0.95, trials, 0.01)


def test_more_seeds_are_sharper(references):
    shifted = CURVE * math.exp(2 * STD)
    assert [judge("x", runs([shifted] * seeds), references).verdict for seeds in (1, 30)] == ["reproduced", "differs"]


def test_one_bad_seed_in_a_hundred(random, references):
    curves = [*draws(random, 99), CURVE * 5]
    assert judge("x", runs(curves), references).verdict == "reproduced"
    assert judge("x", runs(curves), printed(), controls=controls(random)).verdict == "reproduced"
    assert judge("x", runs(curves), printed(CURVE * 1.2)).verdict == "differs"  # it has not opened the range
    assert judge("x", runs([*curves[:99], CURVE * math.nan]), references).verdict == "inconclusive"


def test_with_no_spread_the_printed_figures_are_on_trial(random):
    assert judge("x", runs(draws(random, 3)), printed()).lacks == "seeds"
    assert judge("x", runs(draws(random, 20)), printed()).lacks == "controls"
    outcome = judge("x", runs(draws(random, 20)), printed(), controls=controls(random))
    assert (outcome.verdict, outcome.lacks) == ("reproduced", None)
    assert outcome.sharpness.startswith("The printed numbers rule out twice and half the learning rate.")
    assert judge("x", runs(draws(random, 20, shift=10)), printed()).verdict == "differs"


@pytest.mark.parametrize("side", [2.0, 0.5])
def test_numbers_that_could_not_show_a_wrong_rate_confirm_nothing(random, side):
    alike = controls(random) | {side: runs(draws(random, 10))}
    outcome = judge("x", runs(draws(random, 20)), printed(), controls=alike)
    assert outcome.verdict == "inconclusive" and "`repro record`" in outcome.reason
    assert "rule out" not in outcome.sharpness and "numbers match" not in tally(outcome)


def test_controls_that_diverge_are_ruled_out(random):
    diverged = controls(random) | {2.0: runs([CURVE * math.nan] * 10)}
    assert judge("x", runs(draws(random, 20)), printed(), controls=diverged).verdict == "reproduced"


def test_a_source_that_is_like_the_controls_differs_before_its_curve_does(random):
    slower = np.exp(STD * np.array([2.8, 0, 0, 0, 0]))
    source = printed(CURVE * slower)
    seeds, wrong = runs(draws(random, 200)), {0.5: runs(draws(random, 30) * slower**1.2)}
    assert judge("x", seeds, source).first_miss is None
    outcome = judge("x", seeds, source, controls=wrong)
    assert outcome.verdict == "differs" and "like that of runs at half the rate" in outcome.reason
    assert outcome.matched == 0


def test_the_stated_sharpness_is_where_the_verdict_turns(random):
    curves = draws(random, 20)
    centre = np.exp(np.log(curves).mean(0))
    sentence = judge("x", runs(curves), printed(centre)).sharpness
    share = float(sentence.partition("off by ")[2].partition("%")[0]) / 100
    misses = [judge("x", runs(curves), printed(centre * (1 + share * part))).first_miss for part in (0.9, 1.1)]
    assert misses[0] is None and misses[1].kind == "curve"


def test_a_rare_branch_passes_once_a_seed_has_taken_it(random):
    late = CURVE * [1, 1.4, 1.9, 1.3, 1]
    usual = draws(random, 199)
    assert judge("x", runs(usual[:20]), printed(late)).verdict == "differs"
    assert judge("x", runs([*usual, late * 0.99]), printed(late)).first_miss is None


def test_seeds_that_never_learn_do_not_blunt_the_check(random):
    curves = draws(random, 20)
    curves[:4] = 1 + 0.01 * random.normal(size=(4, 5))
    verdicts = [judge("x", runs(curves), printed(CURVE * factor), controls=controls(random)) for factor in (1, 1.2)]
    assert [outcome.verdict for outcome in verdicts] == ["reproduced", "differs"]
    assert judge("x", runs(curves), printed(np.ones(5)), controls=controls(random)).verdict != "differs"


@pytest.mark.parametrize("count", [8, 20])
def test_the_limit_on_a_curve_is_hotellings(random, count):
    def is_beyond():
        points = random.normal(size=(count + 1, 3)) @ [[1, 0.9, 0.8], [0, 0.3, 0.2], [0, 0, 0.1]]
        white = (points - points[1:].mean(0)) @ whitening(covariance_of(points[1:]), np.zeros(3))
        steady = Trial(seeds=3)  # which has no allowance for rare runs
        limit = allowed_distance(white[1:], steady, 0.1) / steady.error(count) * Trial().error(count)
        return np.linalg.norm(white[0]) > limit

    assert np.mean([is_beyond() for _ in range(2000)]) == pytest.approx(0.1, abs=0.02)


@given(st.lists(st.floats(0, 1), min_size=8, max_size=30), st.sampled_from(["loss", "val_accuracy", "mae"]))
def test_a_range_holds_its_runs_and_only_what_the_metric_can_be(values, metric):
    low, high = allowed_range([Key(metric)], np.array(values), Trial(), 1e-4, 5e-5)
    assert 0 <= low <= min(values) and max(values) <= high
    assert high <= 1 or metric != "val_accuracy"


def test_a_range_that_allows_nearly_anything_is_no_match(random):
    outcome = judge("x", runs(draws(random, 20, std=0.6)), printed())
    assert {check.status for check in outcome.references} == {"wide"} and outcome.matched == 0


def test_a_validation_curve_alone_is_judged_by_its_spans(random):
    seeds = [run(seed, val_loss=curve) for seed, curve in enumerate(draws(random, 20))]
    figures = [structs.replace(figure, metric="val_loss") for figure in printed(CURVE * [0.7, 0.7, 1, 1, 1]).figures]
    assert judge("x", seeds, References(figures=figures)).first_miss.label == "val_loss, epoch 1"


@pytest.mark.parametrize(("count", "verdict"), [(20, "inconclusive"), (200, "differs")])
def test_a_port_that_does_far_better_on_held_out_data_is_not_reproduced(random, count, verdict):
    seeds = [run(0, loss=curve, val_loss=[0.4 * random.lognormal(0, 0.1)]) for curve in draws(random, count)]
    source = References(figures=[*printed().figures, Figure("val_loss", "0.8500", epoch=1)])
    outcome = judge("x", seeds, source, controls=controls(random))
    assert (outcome.verdict, outcome.lacks) == (verdict, "seeds")
    assert "val_loss, epoch 1" in outcome.reason


def test_a_fit_that_never_moves_may_differ_by_the_rounding_of_its_sums(random):
    seeds = runs(100_430.3 + 2e-4 * random.normal(size=(20, 5)))
    assert judge("x", seeds, printed([100_430.2656] * 5)).first_miss is None
    assert judge("x", seeds, printed([100_450] * 5)).verdict == "differs"


def test_counts_agree_with_the_verdict(random, references):
    bent = CURVE * np.exp(STD * np.array([-3.5, 0, 2.5, 2.5, 2.5]))  # each number alone is in its range
    outcome = judge("x", [run(loss=bent)], references)
    assert (outcome.verdict, outcome.matched, outcome.checked) == ("differs", 0, 5)
    outcome = judge("x", [run(loss=CURVE)], references, [Threshold("loss", at_most=0.1)])
    assert outcome.verdict == "differs" and "match" not in tally(outcome)


def test_a_spread_of_another_experiment_proves_nothing(random):
    references = printed(CURVE * 2, spread=draws(random, 50))
    for seeds, verdict in ((1, "inconclusive"), (20, "differs")):
        outcome = judge("x", runs(draws(random, seeds)), references)
        assert outcome.verdict == verdict and "outside the spread" in outcome.notes[0]


def test_a_spread_is_held_to_the_source_as_fresh_seeds_are(random):
    stored = draws(random, 20)
    seen = set()
    for shift in np.linspace(0, 10, 41):
        source = CURVE * math.exp(shift * STD)
        fresh = judge("x", runs(stored), printed(source))
        notes = judge("x", [run(loss=CURVE)], printed(source, spread=stored)).notes
        assert bool(notes) == (fresh.verdict == "differs")
        seen.add(fresh.first_miss and fresh.first_miss.kind)
    assert seen == {None, "curve"}


def test_a_validation_spike_calls_for_more_seeds_and_a_steady_offset_differs():
    typical = {}
    for column in MLP.spread.columns:
        typical.setdefault(column.keys[0].metric, []).append(np.median(column.values))
    spike = typical | {"val_accuracy": [*typical["val_accuracy"][:4], 0.716]}
    offset = typical | {"val_accuracy": [0.716] * 5}
    assert [judge("x", [run(**curves)], MLP).verdict for curves in (spike, offset)] == ["inconclusive", "differs"]
    assert judge("x", [run(**spike), *[run(**typical)] * 7], MLP).verdict == "reproduced"


@pytest.mark.parametrize(
    ("seeds", "shift", "spread", "status"),
    [
        (10, 0, False, "same"),
        (10, 4, False, "moved"),
        (1, 0, False, "unknown"),
        (1, 0, True, "same"),
        (1, 12, True, "moved"),
    ],
)
def test_movement(random, references, seeds, shift, spread, status):
    pair = [judge("x", runs(draws(random, seeds, by)), references if spread else References()) for by in (0, shift)]
    assert [movement.status for movement in movements([pair])] == [status]


def test_a_summary_row_may_be_several_layers_or_a_function():
    rows = [Layer("s", "SeparableConv2D", (8, 8, 4), 30), Layer("p", "MaxPooling2D", (4, 4, 4), 0)]
    layers = [Layer("0", "Conv2d", (2, 8, 8), 18), Layer("1", "Conv2d", (4, 8, 8), 12)]
    ours = Structure(layers, [(2, 8, 8), (4, 8, 8), (4, 4, 4)], 30, 0, {}, "float32")

    def of(structure):
        return Measurements(0, 0, fits=[structs.replace(run().fits[0], structure=structure)])

    def misses(structure):
        return [c.label for c in structure_checks(References(layers=rows), [of(structure)]) if c.status != "ok"]

    assert misses(ours) == []
    assert misses(structs.replace(ours, shapes=ours.shapes[:2])) == ["p shape"]
    assert misses(structs.replace(ours, layers=[*layers, Layer("2", "Linear", (1,), 5)])) == [
        "params of further layers"
    ]


def test_the_cnns_late_figures_share_the_end_of_epoch_spread():
    columns = References.beside(ROOT / "experiments" / "mnist_cnn.py").spread.columns
    assert [Key("loss", 1, 1), Key("loss", 1, 1, 59994)] in [column.keys for column in columns]


@pytest.mark.parametrize("stored", ["val_AUC", "val_auc"])
@pytest.mark.parametrize("named", ["AUC", "auc"])
def test_a_metric_is_left_out_in_any_spelling(stored, named):
    loss = Figure("loss", "0.5")
    assert References(figures=[loss, Figure(stored, "0.9")]).without(named).figures == [loss]
