"""The three small notebooks: other arithmetic passes, and other settings do not."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import repro
from repro import Experiment, Fit, References
from repro.experiment import catalogue
from repro.experiment.references import Figure

RATES = {"hello_world": 0.01, "manual_gradient": 0.3, "linear_regression": 0.01}


class FusedLinear(nn.Linear):
    """Rounds once where float32 rounds twice, as a device that fuses multiply and add does."""

    def forward(self, x):
        return (x.double() @ self.weight.double().T + (0 if self.bias is None else self.bias.double())).float()


class JitteringSGD(torch.optim.SGD):
    """Each update lands on a neighbouring float one time in four, which is worse than any real device."""

    def step(self):
        super().step()
        for weight in self.param_groups[0]["params"]:
            neighbour = weight.data.nextafter(torch.randn_like(weight) * torch.inf)
            weight.data = torch.where(torch.rand_like(weight) < 0.25, neighbour, weight.data)


def fused_and_reversed(fit, _rate):
    def model():
        layer = fit.model()
        layer.__class__ = FusedLinear
        return layer

    return replace(fit, model=model, data=tuple(rows[::-1] for rows in fit.data))


def jittering(fit, rate):
    return replace(fit, optimizer=lambda weights: JitteringSGD(weights, rate))


@pytest.mark.parametrize("name", RATES)
@pytest.mark.parametrize("change", [fused_and_reversed, jittering])
def test_other_rounding_is_reproduced(name, change):
    original = catalogue.load(catalogue.built_in()[name]).experiment
    fits = [change(fit, RATES[name]) for fit in original.fits]
    repro.assert_reproduces(Experiment(*fits, references=original.references, deterministic=True), eager=True)


@pytest.mark.parametrize("name", RATES)
@pytest.mark.parametrize("factor", [0.99, 1.01, 1.001])
def test_a_rate_that_is_slightly_off_differs(name, factor):
    outcome = repro.run(name, lr=RATES[name] * factor)[name]
    assert outcome.verdict == "differs" and outcome.first_miss.key.epoch <= 2


@pytest.mark.parametrize(("lr", "verdict"), [(0.01, "reproduced"), (0.0098, "differs")])
def test_from_random_starts_the_fall_of_the_loss_shows_the_rate(lr, verdict):
    original = catalogue.load(catalogue.built_in()["hello_world"]).experiment
    fit = replace(original.fits[0], model=lambda: original.keras.initialised(nn.Linear(1, 1)))
    assert repro.run(Experiment(fit, references=original.references), seeds=20, jobs=1, lr=lr).verdict == verdict


def line(scale, offset, rate=0.002):
    """A small weight on large inputs, beside a bias that starts at the targets' offset."""
    x = np.linspace(1, 5, 20)[:, None]

    def model():
        unit = nn.Linear(1, 1)
        nn.init.zeros_(unit.weight)
        nn.init.constant_(unit.bias, offset)
        return unit

    return Fit(
        model=model,
        data=(x * scale, offset + 2 * x),
        loss=nn.MSELoss(),
        optimizer=lambda weights: torch.optim.SGD(weights, rate / scale**2),
        epochs=30,
        watch={"W": lambda unit: unit.weight, "b": lambda unit: unit.bias},
    )


def against(source, fit, metrics=("loss", "W", "b")):
    curves = repro.run(Experiment(source, deterministic=True)).experiments[0].curves
    figures = [
        Figure(curve.metric, f"{value:.8e}", epoch=epoch)
        for curve in curves
        if curve.metric in metrics
        for epoch, value in enumerate(curve.median, 1)
    ]
    return repro.run(Experiment(fit, references=References(figures=figures), deterministic=True)).experiments[0]


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1000, 0), (1000, 100), (10_000, 100)])
def test_a_large_weight_does_not_loosen_the_others(scale, offset):
    source = line(scale, offset)
    assert against(source, fused_and_reversed(source, None)).verdict == "reproduced"
    assert against(source, jittering(source, 0.002 / scale**2)).verdict == "reproduced"
    assert against(source, line(scale, offset, rate=0.002 * 1.001), ["loss"]).verdict == "differs"


def test_an_allowance_too_wide_to_mean_anything_is_inconclusive():
    source = line(1, 1e6)  # float32 resolves such outputs to 0.06
    outcome = against(source, source, ["loss"])
    assert outcome.verdict == "inconclusive" and "proves nothing" in outcome.reason


def test_a_large_rate_shows_the_weight_diverging(cli):
    shown = cli("run", "manual_gradient", "--lr", 0.5)
    assert shown.status == 1 and "Changed: lr 0.5 (was 0.3)" in shown.out
    assert all(weight in shown.out for weight in ("2.12268", "-0.496909", "2.99588", "355.0"))


def test_an_overflow_is_stored_shown_and_reported(cli):
    assert cli("run", "hello_world", "manual_gradient", "--lr", 1000, "--json").first["final"]["loss"] is None
    assert "nan" in cli("show").out
    assert cli("report").status == 0


def test_fewer_epochs_are_inconclusive(cli):
    found = cli("run", "manual_gradient", "--epochs", 5, "--json").first
    assert (found["verdict"], found["matched"], found["changes"]) == ("inconclusive", 10, ["epochs 5 (was 21)"])
