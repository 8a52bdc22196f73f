"""Fits that go on from others, and callbacks of the user's own."""

import pytest
import torch
from builder import X, Y, curves, fit, keras, outcome, unit
from torch import nn

from repro import Data, Experiment, References, ReproError
from repro.experiment.references import Figure

ADAM = keras.optimizer("adam", learning_rate=0.1)


def test_two_fits_in_a_row_are_one_long_fit():
    first = fit(optimizer=ADAM, epochs=2, batch_size=3)
    assert (
        curves(first, first.continued(epochs=3))["loss"]
        == curves(fit(optimizer=ADAM, epochs=5, batch_size=3))["loss"][2:]
    )


def test_a_new_optimizer_starts_with_a_step_of_its_whole_rate():
    first = fit(optimizer=ADAM, epochs=9, watch={"bias": lambda model: model.bias})
    before = curves(first)["bias"][-1]
    kept, renewed = (curves(first, first.continued(epochs=1, **new))["bias"][0] for new in ({}, {"optimizer": ADAM}))
    assert renewed - before == pytest.approx(0.1, rel=1e-3) and kept - before < 0.09


def test_references_count_from_the_initial_epoch():
    losses = curves(fit(epochs=4))["loss"]
    references = References(figures=[Figure("loss", f"{losses[epoch - 1]:.4f}", 2, epoch) for epoch in (3, 4)])
    first = fit(epochs=2)
    second = first.continued(initial_epoch=2, epochs=4)
    assert outcome(first, second, references=references, deterministic=True).verdict == "reproduced"


def test_frozen_layers_stay_as_they_are_until_they_are_thawed():
    watch = {"base": lambda model: model[0].weight, "average": lambda model: model[1].running_var}
    head = fit(model=lambda: nn.Sequential(unit(), keras.batch_norm(1), unit()), frozen=["0", "1"], watch=watch)
    assert (curves(head)["base"], curves(head)["average"]) == ([1], [1])
    thawed = curves(head, head.continued(frozen=(), optimizer=ADAM))
    assert thawed["base"] != [1] and thawed["average"] != [1]


def test_a_new_model_can_be_built_around_the_trained_one():
    first = fit(epochs=3, watch={"bias": lambda model: model.bias})
    second = first.continued(
        model=lambda base: nn.Sequential(base, unit()), frozen=["0"], watch={"bias": lambda model: model[0].bias}
    )
    assert curves(first, second)["bias"] == 3 * curves(first)["bias"][-1:]


def test_a_continued_fit_needs_its_predecessor_once():
    first = fit()
    with pytest.raises(ReproError, match="does not come before it"):
        Experiment(first.continued(), first)
    with pytest.raises(ReproError, match="continued already"):
        Experiment(first, first.continued(), first.continued())


class Diary(keras.callbacks.Callback):
    """Adds a metric, halves the rate, and stops after the third epoch that it has seen."""

    epochs_seen = 0

    def on_epoch_end(self, epoch, logs):
        self.epochs_seen += 1
        logs["gap"] = logs["val_loss"] - logs["loss"]
        logs["rate"] = self.learning_rate
        self.learning_rate /= 2
        self.model.stop_training = self.epochs_seen == 3


def test_a_callback_of_ones_own_starts_anew_in_each_seed():
    found = curves(fit(data=Data((X, Y), test=(X, Y)), epochs=9, callbacks=[Diary()]), options={"seeds": 2})
    assert found["rate"] == pytest.approx([0.01, 0.005, 0.0025])
    assert found["gap"][0] == pytest.approx(found["val_loss"][0] - found["loss"][0])


def test_a_callback_on_batches_sees_running_means_and_can_stop_within_an_epoch():
    seen = []

    class Watching(keras.callbacks.Callback):
        def on_batch_end(self, batch, logs):
            seen.append((batch, logs["loss"]))
            self.model.stop_training = batch == 2

    data = torch.zeros(5, 1), torch.arange(5.0)
    still = keras.optimizer("sgd", learning_rate=0.0)
    watched = fit(
        data=data,
        loss=keras.loss("mae"),
        optimizer=still,
        batch_size=1,
        shuffle=False,
        epochs=2,
        callbacks=[Watching()],
    )
    assert curves(watched)["loss"] == [1] and seen == [(0, 0), (1, 0.5), (2, 1)]


def test_a_base_that_outlives_the_seed_is_not_left_frozen():
    base = unit()
    outcome(fit(model=lambda: nn.Sequential(base, unit()), frozen=["0"]))
    assert base.weight.requires_grad


def test_a_schedule_may_take_the_epoch_alone():
    scheduler = keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 / (epoch + 1))
    found = curves(fit(data=Data((X, Y), test=(X, Y)), epochs=2, callbacks=[scheduler, Diary()]))
    assert found["rate"] == pytest.approx([0.1, 0.05])
