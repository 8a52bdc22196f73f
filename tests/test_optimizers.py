"""Keras's optimisers and layer rules as torch objects, and on the fast path. test_keras.py has their numbers."""

import copy

import builder
import pytest
import torch
from torch import nn

import repro
from repro import Experiment, Keras, ReproError
from repro.keras.optimizers import NAMES, set_learning_rate

keras = Keras("3")
schedules, regularizers = keras.schedules, keras.regularizers


@pytest.fixture
def stays_fast(monkeypatch):
    """Checks that a fit is traced, never falls back, and gives the eager losses. The compiler itself is left out."""
    monkeypatch.setattr("repro.accelerate.compiled.library_for", lambda graph, _: lambda arguments: graph(*arguments))

    def check(**changes):
        experiment = Experiment(builder.fit(**{"batch_size": 2, "epochs": 3} | changes))
        fast, eager = (repro.run(experiment, device="cpu", **{mode: True}).experiments[0] for mode in ("fast", "eager"))
        assert (fast.paths, list(fast.notes)) == (["compiled"], []), fast.reason
        assert fast.curves[0].median == pytest.approx(eager.curves[0].median, rel=1e-5)

    return check


@pytest.mark.parametrize("name", NAMES)
def test_a_rate_for_each_epoch_stays_on_the_fast_path(stays_fast, name):
    stays_fast(optimizer=keras.optimizer(name, lr=0.1), schedule=lambda epoch, rate: rate / 2)


@pytest.mark.parametrize(
    "schedule",
    [
        schedules.ExponentialDecay(0.1, 4, 0.5, staircase=True),
        schedules.InverseTimeDecay(0.1, 4, 0.5),
        schedules.PiecewiseConstantDecay([3, 8], [0.1, 0.05, 0.2]),
        schedules.PolynomialDecay(0.1, 6, cycle=True),
        schedules.CosineDecay(0.0, 8, warmup_target=0.1, warmup_steps=4),
        schedules.CosineDecayRestarts(0.1, 2),
    ],
    ids=lambda schedule: type(schedule).__name__,
)
def test_schedules_and_decay_stay_on_the_fast_path(stays_fast, schedule):
    stays_fast(optimizer=Keras("2.8").optimizer("sgd", learning_rate=schedule, momentum=0.5, decay=0.1))


@pytest.mark.parametrize(("release", "name"), [("3", "adam"), ("3", "adadelta"), ("2.8", "adamax"), ("2.15", "nadam")])
def test_embeddings_stay_on_the_fast_path(stays_fast, release, name):
    stays_fast(
        model=lambda: nn.Sequential(nn.Embedding(7, 2), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(6, 1)),
        data=(torch.arange(30).reshape(10, 3) ** 2 % 7, builder.Y),
        optimizer=Keras(release).optimizer(name, lr=0.1, clipnorm=0.5),
    )


def test_layer_rules_stay_on_the_fast_path(stays_fast):
    def model():
        first = keras.layer(nn.Linear(1, 4), kernel_regularizer="l2", kernel_constraint=keras.constraints.MaxNorm(0.3))
        activation = keras.layer(nn.Tanh(), activity_regularizer=lambda output: output.square().sum())
        return nn.Sequential(first, activation, nn.Linear(4, 1))

    stays_fast(model=model)


def moved(optimizer, weight):
    before = weight.item()
    weight.grad = torch.ones_like(weight)
    optimizer.step()
    return before - weight.item()


def test_a_thawed_weight_shares_the_count_of_steps():
    first, thawed = torch.zeros(1, requires_grad=True), torch.zeros(1, requires_grad=True)
    optimizer = keras.optimizer("adam", lr=1.0)([thawed, first])
    moved(optimizer, first)
    second_step = (1 - 0.999**2) ** 0.5 / (1 - 0.9**2) * 0.1 / 0.001**0.5
    assert moved(optimizer, thawed) == pytest.approx(second_step, rel=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_a_copy_and_a_saved_state_go_on_alike(name):
    weight = torch.zeros(1, requires_grad=True)
    optimizer = keras.optimizer(name, lr=schedules.ExponentialDecay(0.1, 1, 0.5))([weight])
    moved(optimizer, weight)
    other_weight, other = copy.deepcopy((weight, optimizer))
    saved = copy.deepcopy(optimizer.state_dict())
    moved(other, other_weight)
    other.load_state_dict(saved)
    other_weight.detach().copy_(weight.detach())
    assert moved(other, other_weight) == pytest.approx(moved(optimizer, weight), rel=1e-4)


def test_a_function_gets_whole_steps_and_is_scaled_by_another_rate():
    weight = torch.zeros(1, requires_grad=True)
    optimizer = keras.optimizer("sgd", lr=lambda step: [0.5, 0.25][step])([weight])
    set_learning_rate(optimizer, 1.0)
    assert [moved(optimizer, weight), moved(optimizer, weight)] == [1.0, 0.5]


def test_the_padding_row_of_an_embedding_stays():
    table = nn.Embedding(3, 1, padding_idx=0)
    optimizer = keras.optimizer("adam")(table.parameters())
    before = table.weight.detach().clone()
    with optimizer.watching([table]):
        table(torch.tensor([0, 1, 1])).sum().backward()
        optimizer.step()
    assert (table.weight != before).flatten().tolist() == [False, True, False]


@pytest.mark.parametrize(("release", "penalty"), [("3.13", 10), ("3.14", 1), ("tf-2.16", 1)])
def test_keras_3_divides_activity_by_the_batch_size_from_3_14(release, penalty):
    def model():
        return Keras(release).layer(builder.unit(), activity_regularizer=regularizers.L1(1.0))

    ones = torch.ones(10, 1)
    assert builder.curves(builder.fit(model=model, data=(ones, ones)))["loss"] == pytest.approx([penalty])


def test_a_constraint_reaches_each_projection_of_attention():
    class Attending(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = keras.layer(nn.MultiheadAttention(4, 2), kernel_constraint="non_neg")

        def forward(self, x):
            return self.attention(*[x.expand(-1, 4)] * 3)[0][:, :1]

    watch = {"least": lambda model: min(model.attention.in_proj_weight.min(), model.attention.out_proj.weight.min())}
    assert builder.curves(builder.fit(model=Attending, watch=watch))["least"][-1] == 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: keras.layer(nn.Linear(1, 1), kernel_regulariser="l2"), "Did you mean 'kernel_regularizer'"),
        (lambda: keras.layer(nn.Linear(1, 1), kernel_regularizer=0.01), "such as L2"),
        (lambda: keras.layer(nn.Linear(1, 1), kernel_constraint="maxnrom"), "Unknown constraint"),
        (lambda: keras.layer(nn.ReLU(), kernel_regularizer="l2"), "no kernel weights"),
        (lambda: keras.layer(nn.LSTM(1, 1), activity_regularizer="l2"), "nn.Identity"),
        (lambda: Keras("tf-2.0").optimizer("sgd", clipnorm=1), "ignores clipnorm"),
        (lambda: keras.optimizer("sgd", clipnorm=1, clipvalue=1), "Keep only clipnorm"),
        (lambda: schedules.CosineDecay(0.1, 0), "above 0"),
        (lambda: schedules.PiecewiseConstantDecay([1], [0.1]), "one more value"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ReproError, match=message):
        mistake()
