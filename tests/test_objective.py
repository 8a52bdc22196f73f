"""Losses, metrics and callbacks as a port uses them, where no record of Keras is needed."""

import pytest
import torch
from builder import STILL, X, Y, curves, fit, keras, outcome
from torch import nn

from repro import Data, Keras, ReproError

callbacks, metrics = keras.callbacks, keras.metrics


def random(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


class Passing(nn.Module):
    """It gives its input."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, inputs):
        return self.gain * inputs


def scores(outputs, targets, loss, **changes):
    return curves(fit(model=Passing, data=(outputs, targets), loss=loss, optimizer=STILL, **changes))


@pytest.mark.parametrize("one_hot", [False, True])
def test_channels_first_scores_as_channels_last(one_hot):
    outputs = random(6, 4, 5, 3)
    labels = outputs.roll(1, 0).argmax(-1)
    name = "categorical_crossentropy" if one_hot else "sparse_categorical_crossentropy"
    last = torch.eye(3)[labels] if one_hot else labels
    first = last.movedim(-1, 1) if one_hot else labels
    more = {"metrics": [metrics.TopKCategoricalAccuracy(2), name], "sample_weight": random(6, 4, 5).abs()}
    expected = scores(outputs, last, keras.loss(name), **more)
    assert expected["accuracy"] == pytest.approx([(outputs.argmax(-1) == labels).float().mean().item()])
    for metric, curve in scores(outputs.movedim(-1, 1), first, keras.loss(name, axis=1), **more).items():
        assert curve == pytest.approx(expected[metric], rel=1e-5)


def test_a_mask_of_one_channel_needs_no_axis():
    outputs = random(6, 1, 4, 5)
    masks = (outputs.roll(1, 0) > 0).float()
    found = scores(outputs, masks, keras.loss("binary_crossentropy"))
    assert found["accuracy"] == pytest.approx([((outputs > 0) == masks).float().mean().item()])


def test_classes_on_another_axis_get_the_remedy():
    with pytest.raises(ReproError, match="axis=1"):
        keras.loss("sparse_categorical_crossentropy")(random(6, 3, 4, 5), torch.zeros(6, 4, 5))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: keras.loss("mse", label_smoothing=0.1), "no label_smoothing"),
        (lambda: keras.loss("mae", delta=2), "no delta"),
        (lambda: keras.loss("mse", activation="relu"), "Keep any other in the model"),
        (lambda: keras.loss("accuracy"), "Unknown loss"),
        (lambda: metrics.Precision([0.3, 0.5]), "one threshold"),
        (lambda: metrics.AUC(curve="lift"), "ROC"),
        (lambda: callbacks.EarlyStopping(mode="maximum"), "Did you mean 'max'"),
        (lambda: callbacks.ReduceLROnPlateau(factor=2), "below 1"),
        (lambda: callbacks.LambdaCallback(on_epoch_ended=print), "on_epoch_end"),
    ],
)
def test_a_setting_that_would_be_lost_is_refused(make, message):
    with pytest.raises(ReproError, match=message):
        make()


def test_keras_2_0_has_a_smaller_epsilon():
    assert [Keras(release).optimizer("adam").settings["epsilon"] for release in ("2.0", "2.1")] == [1e-8, 1e-7]


def test_a_monitor_is_found_in_any_spelling():
    stopping = callbacks.EarlyStopping("val_mean_absolute_error", patience=2)
    found = curves(fit(optimizer=STILL, epochs=9, validation_split=0.2, metrics=["mae"], callbacks=[stopping]))
    assert len(found["loss"]) == 3


def test_a_monitor_that_is_not_measured_is_refused():
    with pytest.raises(ReproError, match="measures only loss"):
        outcome(fit(callbacks=[callbacks.EarlyStopping()]))


def test_training_ends_with_the_epoch_that_diverged():
    epochs = []
    counter = callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: epochs.append(epoch))
    outcome(fit(data=(X * 1e30, Y), epochs=9, callbacks=[counter, callbacks.TerminateOnNaN()]))
    assert epochs == [0]


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.price = nn.Linear(5, 1)
        self.sold = nn.Linear(5, 1)

    def forward(self, left, right):
        joined = torch.cat([left, right], 1)
        return self.price(joined), self.sold(joined)


def test_the_fast_path_follows_weights_metrics_and_callbacks(monkeypatch):
    monkeypatch.setattr("repro.accelerate.compiled.library_for", lambda graph, _: lambda arguments: graph(*arguments))
    x = random(42, 5)
    first = fit(
        model=TwoHeads,
        data=Data(((x[:, :2], x[:, 2:]), (x.sum(1), (x[:, 0] > 0).float()), x[:, 1].abs())),
        loss=[keras.loss("logcosh"), keras.loss("binary_crossentropy", label_smoothing=0.1)],
        loss_weights=[0.5, 1],
        metrics=[["mape"], [metrics.AUC(), metrics.Precision()]],
        weighted_metrics=[["mae"], ["accuracy"]],
        optimizer=keras.optimizer("sgd", learning_rate=0.1),
        validation_split=0.2,
        batch_size=4,
        epochs=5,
        callbacks=[
            callbacks.ReduceLROnPlateau(patience=1, min_delta=9, factor=0.5),
            callbacks.ModelCheckpoint(save_best_only=True, mode="max"),
        ],
    )
    fits = first, first.continued(epochs=2)
    fast, eager = (outcome(*fits, options={mode: True, "device": "cpu"}) for mode in ("fast", "eager"))
    assert "eager" not in fast.paths, fast.notes
    assert "val_output_2_auc" in {curve.metric for curve in fast.curves}
    for ours, expected in zip(fast.curves, eager.curves, strict=True):
        assert ours.median == pytest.approx(expected.median, rel=1e-4), ours.metric
