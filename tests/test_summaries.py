"""A summary accepts every form that a right port can take, and still tells a wrong one."""

import builder
import pytest
import torch
from torch import nn

from repro import References, Threshold
from repro.experiment.references import Fact
from repro.measurements import Layer

SEQUENCES = torch.linspace(-1, 1, 320).reshape(16, 5, 4)
ROWS, TARGETS = SEQUENCES[:, 0], SEQUENCES[:, 0, :1]
HEAD = ("Dense", (1,), 7)


class Port(nn.Module):
    def __init__(self, forward, *layers):
        super().__init__()
        self.function, self.layers = forward, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def problems(rows, model, data=(SEQUENCES, TARGETS), facts=(), **changes):
    references = References(layers=[Layer(f"row{n}", *row) for n, row in enumerate(rows)], facts=list(facts))
    fit = builder.fit(model=lambda: model, data=data, **changes)
    outcome = builder.outcome(fit, references=references, thresholds=[Threshold("loss", at_most=1000)])
    assert outcome.checks, outcome.reason
    return [check.label for check in outcome.checks if check.status != "ok"]


def stacked(**options):
    gru = nn.GRU(4, 6, **{"num_layers": 2, "batch_first": True} | options)
    return Port(lambda x, gru, head: head(gru(x)[1][-1]), gru, nn.Linear(6, 1))


def cell_loop(x, first, second, head):
    lower = upper = None
    for step in x.unbind(1):
        lower = first(step, lower)
        upper = second(lower, upper)
    return head(upper)


def test_stacked_recurrent_layers():
    rows = [("GRU", (5, 6), 216), ("GRU", (6,), 252), HEAD]
    assert problems(rows, stacked()) == []
    assert problems(rows, Port(cell_loop, nn.GRUCell(4, 6), nn.GRUCell(6, 6), nn.Linear(6, 1))) == []
    assert "row0 params" in problems(rows, stacked(num_layers=3))
    assert "row1 params" in problems(rows, stacked(num_layers=1))


def test_dropout_between_stacked_layers():
    rows = [("GRU", (5, 6), 216), ("Dropout", (5, 6), 0), ("GRU", (6,), 252), HEAD]
    assert problems(rows, stacked(dropout=0.2)) == []
    assert problems(rows, stacked()) == ["Dropout layers"]


@pytest.mark.parametrize(
    "forward",
    [
        lambda x, dense, head: head(dense(x.transpose(0, 1))[-1]),
        lambda x, dense, head: head(dense(x.flatten(0, 1))[4::5]),
    ],
    ids=["time first", "time folded into the batch"],
)
def test_the_batch_axis_may_be_anywhere(forward):
    assert problems([("Dense", (5, 6), 30), HEAD], Port(forward, nn.Linear(4, 6), nn.Linear(6, 1))) == []


@pytest.mark.parametrize(("end", "expected"), [(-2, []), (-1, ["row0 shape"]), (None, ["row0 shape"])])
def test_a_causal_convolution_may_be_cut_to_length(end, expected):
    layers = nn.Conv1d(4, 6, 3, padding=2), nn.Linear(6, 1)
    port = Port(lambda x, conv, head: head(conv(x.mT).relu()[..., :end].mean(2)), *layers)
    assert problems([("Conv1D", (5, 6), 78), HEAD], port) == expected


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(("activation", "expected"), [(nn.ReLU, []), (nn.Tanh, ["ReLU layers"])])
@pytest.mark.parametrize("whole", [False, True])
def test_torchscript_is_seen_into(activation, expected, whole):
    model = nn.Sequential(nn.Linear(4, 6), activation(), nn.Linear(6, 1))
    if whole:
        model = torch.jit.script(model)
    else:
        model[1] = torch.jit.script(model[1])
    assert problems([("Dense", (6,), 30), ("ReLU", (6,), 0), HEAD], model, (ROWS, TARGETS)) == expected


@pytest.mark.parametrize("last", [nn.Sigmoid(), nn.LogSoftmax(1)])
@pytest.mark.parametrize(("hidden", "expected"), [(nn.ReLU(), []), (nn.Identity(), ["Activation layers"])])
def test_the_last_activation_does_not_stand_for_a_hidden_one(last, hidden, expected):
    rows = [("Dense", (6,), 30), ("Activation", (6,), 0), HEAD, ("Activation", (1,), 0)]
    assert problems(rows, nn.Sequential(nn.Linear(4, 6), hidden, nn.Linear(6, 1), last), (ROWS, TARGETS)) == expected


@pytest.mark.parametrize(("activation", "expected"), [(torch.relu, []), (torch.clone, ["Activation layers"])])
def test_branches_may_run_in_another_order(activation, expected):
    def forward(left, right, narrow, wide, kind, price):
        joined = torch.cat([activation(narrow(left)), wide(right)], 1)
        return kind(joined).sigmoid(), price(joined)

    rows = [("Dense", (4,), 20), ("Dense", (2,), 10)]
    rows += [("Activation", (2,), 0), ("Concatenate", (6,), 0), HEAD, ("Activation", (1,), 0), HEAD]
    port = Port(forward, nn.Linear(4, 2), nn.Linear(4, 4), nn.Linear(6, 1), nn.Linear(6, 1))
    assert problems(rows, port, ((ROWS, ROWS), (TARGETS, TARGETS))) == expected


def test_a_sequential_model_keeps_its_order():
    rows = [("Dense", (4,), 20), ("BatchNormalization", (4,), 16), ("Dense", (1,), 5)]
    assert problems(rows, nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Linear(4, 1)), (ROWS, TARGETS))


@pytest.mark.parametrize(("frozen", "expected"), [(["0"], []), ([], ["trainable params"])])
def test_frozen_layers_are_not_trainable(frozen, expected):
    model = nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 1))
    facts = [Fact("total params", "37"), Fact("trainable params", "7")]
    assert problems([("Dense", (6,), 30), HEAD], model, (ROWS, TARGETS), facts, frozen=frozen) == expected
