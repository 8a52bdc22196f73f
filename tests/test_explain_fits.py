"""`explain` on everything that a Fit can say."""

import copy
import itertools
from functools import partial

import numpy as np
import pytest
import torch
from builder import fit, keras
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset

import repro
from repro import Data, Experiment, Keras, References, Threshold
from repro.experiment.references import Fact, Figure

X = torch.randn(128, 4, generator=torch.Generator().manual_seed(0))
CLASSES, SUMS = X.argmax(1), X.sum(1)
CROSS_ENTROPY, MSE = keras.loss("sparse_categorical_crossentropy"), keras.loss("mse")


def dense(*last):
    return keras.initialised(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4), *last))


def with_softmax():
    return dense(nn.Softmax(1))


def classifier(**changes):
    return fit(**{"model": dense, "data": (X, CLASSES), "loss": CROSS_ENTROPY, "epochs": 3} | changes)


def found(*fits, **references):
    experiment = Experiment(*fits, references=References(**references), thresholds=[Threshold("loss", at_most=9)])
    explanation = repro.explain(experiment)
    return explanation.findings + explanation.doubts


def kinds(*fits, **references):
    return [finding.kind for finding in found(*fits, **references)]


class TwoWays(nn.Module):
    def __init__(self, form, classify):
        super().__init__()
        self.kind, self.size, self.form = classify(), keras.initialised(nn.Linear(4, 1)), form

    def forward(self, left, right):
        outputs = {"kind": self.kind(left), "size": self.size(right)}
        return outputs if self.form is dict else tuple(outputs.values())


def two_ways(form=dict, classify=dense, **changes):
    data = {"left": X, "right": X}, {"kind": CLASSES, "size": SUMS}
    if form is tuple:
        data = (X, X), (CLASSES, SUMS)
    return fit(**{"model": partial(TwoWays, form, classify), "data": data, "loss": [CROSS_ENTROPY, MSE]} | changes)


def four_batches():
    yield from zip(X.split(32), CLASSES.split(32), strict=True)


def endless():
    return itertools.cycle(four_batches())


def loader(**settings):
    return DataLoader(TensorDataset(X, CLASSES), shuffle=True, **settings)


class SetRate(keras.callbacks.Callback):
    def on_train_begin(self, logs):
        self.learning_rate = 0.01


class Fail(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        raise AssertionError("a callback may write files, so it must not run")


FEATURES = {
    "class weights": {"class_weight": {0: 5.0}},
    "sample weights": {"sample_weight": SUMS.abs()},
    "a loss for each sample": {"loss": nn.CrossEntropyLoss(reduction="none"), "sample_weight": SUMS.abs()},
    "frozen layers": {"frozen": ["0"]},
    "initial_epoch": {"initial_epoch": 2},
    "steps_per_epoch": {"steps_per_epoch": 3},
    "a loader": {"data": Data(loader(batch_size=16), validation=loader(batch_size=16))},
    "a loader of single samples": {"data": loader()},
    "a generator": {"data": four_batches},
    "an endless generator": {"data": Data(endless, validation=endless), "steps_per_epoch": 4, "validation_steps": 1},
    "callbacks": {"callbacks": [Fail()], "validation_split": 0.2},
}


@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_is_no_mistake_and_hides_none(feature):
    assert kinds(classifier(**FEATURES[feature])) == []
    assert kinds(classifier(model=with_softmax, **FEATURES[feature])) == ["softmax-twice"]


def test_pandas_frames():
    pandas = pytest.importorskip("pandas")
    data = pandas.DataFrame(X.numpy()), pandas.Series(CLASSES.numpy())
    assert kinds(classifier(data=data)) == []
    assert kinds(classifier(data=data, model=with_softmax)) == ["softmax-twice"]


@pytest.mark.parametrize(("form", "first", "second"), [(dict, "kind", "size"), (tuple, "output_1", "output_2")])
def test_each_output_is_inspected_and_named(form, first, second):
    assert found(two_ways(form)) == []
    softmax, broadcast = found(two_ways(form, with_softmax, loss=[CROSS_ENTROPY, nn.L1Loss()]))
    assert softmax.title == f"Output {first}: Softmax is applied twice"
    assert softmax.fix == "model.kind[3] = nn.Identity()"
    assert broadcast.kind == "broadcast" and broadcast.title.startswith(f"Output {second}: ")


def test_an_outputs_loss_is_held_against_its_own_printed_loss_and_replaced_alone():
    summed = two_ways(loss=[nn.CrossEntropyLoss(reduction="sum"), MSE], optimizer=keras.optimizer("adam"))
    assert found(summed, figures=[Figure("kind_loss", "45.0", epoch=1)]) == []
    (finding,) = found(summed, figures=[Figure("kind_loss", "1.4", epoch=1)])
    assert finding.sure and finding.fix == "give the output kind the loss nn.CrossEntropyLoss()"


def test_an_output_without_a_loss_and_one_loss_for_all_outputs():
    assert found(two_ways(loss={"kind": CROSS_ENTROPY})) == []
    joint = two_ways(tuple, data=((X, X), CLASSES), loss=lambda both, y: CROSS_ENTROPY(both[0], y) + both[1].square())
    assert found(joint) == []


def test_samples_that_mix_in_one_of_several_outputs():
    assert "mixed-samples" in kinds(two_ways(classify=lambda: dense(nn.LogSoftmax(0))))


def new_head(trained):
    return nn.Sequential(trained, nn.Linear(4, 4))


def test_a_chain_reports_a_mistake_once():
    first = classifier(model=lambda: dense(nn.BatchNorm1d(4)), optimizer=optim.SGD)
    second = first.continued()
    third = second.continued(model=new_head, frozen=["0"])
    findings = found(first, second, third)
    assert [(finding.title[:5], finding.kind) for finding in findings] == [
        ("Fit 1", "optimizer-defaults"),
        ("Fit 1", "batch-norm"),
        ("Fit 3", "initialisers"),
    ]


def test_a_continued_fit_is_not_held_against_an_untrained_start():
    first = classifier(loss=nn.CrossEntropyLoss(reduction="sum"))
    figures = [Figure("loss", "45.0", epoch=1), Figure("loss", "0.5", fit=2, epoch=4)]
    assert not any(
        finding.sure for finding in found(first, first.continued(initial_epoch=3, epochs=4), figures=figures)
    )


def test_each_fit_has_its_own_trainable_weights():
    first = classifier(frozen=["0"])
    fits = first, first.continued(frozen=(), optimizer=keras.optimizer("adam"))
    assert kinds(*fits, facts=[Fact("trainable params", "36"), Fact("trainable params", "76", fit=2)]) == []
    (finding,) = found(*fits, facts=[Fact("trainable params", "36", fit=2)])
    assert finding.kind == "structure" and finding.title.startswith("Fit 2")


@pytest.mark.parametrize("data", [four_batches, loader(batch_size=32)])
def test_a_streams_epoch_is_counted(data):
    streamed = classifier(data=Data(data))
    assert kinds(streamed, train_samples=128, steps_per_epoch=4, facts=[Fact("train shape", "(128, 4)")]) == []
    assert kinds(streamed, train_samples=100) == ["samples"]
    assert kinds(streamed, steps_per_epoch=5) == ["steps"]


def test_data_that_runs_out_before_steps_per_epoch():
    (finding,) = found(classifier(steps_per_epoch=9, optimizer=Keras("3").optimizer("sgd")), steps_per_epoch=9)
    assert finding.fix.startswith("repeat the data")
    assert kinds(classifier(steps_per_epoch=9, data=endless), steps_per_epoch=9) == []


def test_lazy_layers():
    assert "initialisers" in kinds(classifier(model=lambda: nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d())))


@pytest.mark.parametrize(
    "setting",
    [
        {"schedule": lambda epoch, rate: 0.01},
        {"callbacks": [keras.callbacks.LearningRateScheduler(lambda epoch, rate: 0.01)]},
        {"callbacks": [SetRate()]},
    ],
)
def test_a_rate_that_a_callback_replaces_is_no_mistake(setting):
    assert kinds(fit(optimizer=optim.SGD, **setting)) == []
    assert kinds(fit(optimizer=keras.optimizer("sgd", lr=50), epochs=20, **setting)) == []


def test_other_batches_are_not_taken_for_another_formula():
    generator = np.random.default_rng(0)

    def noise():
        while True:
            yield X[:4], 100 * generator.normal(size=4)

    adam = partial(optim.Adam, eps=1e-7)
    noisy = fit(model=lambda: keras.initialised(nn.Linear(4, 1)), data=noise, steps_per_epoch=2, optimizer=adam)
    assert kinds(noisy) == []


def test_layers_that_outlive_the_inspection_are_left_as_they_were():
    base = dense(keras.batch_norm(4))
    before = copy.deepcopy(base.state_dict())
    assert kinds(classifier(model=lambda: keras.initialised(new_head(base)), frozen=["0.0"])) == []
    torch.testing.assert_close(base.state_dict(), before, rtol=0, atol=0)
    assert all(weight.requires_grad and weight.grad is None for weight in base.parameters())
