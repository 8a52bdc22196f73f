"""keras.lstm, keras.gru and keras.simple_rnn against what tests/recorder took from the real releases."""

import numpy as np
import pytest
import torch
from builder import curves, fit
from scipy.stats import ks_2samp
from test_keras import cases
from torch import nn

from repro import Keras, ReproError
from repro.keras.layouts import layout_of
from repro.keras.weights import counted_weights

METHODS = {"SimpleRNN": "simple_rnn", "LSTM": "lstm", "GRU": "gru"}


def layer_of(keras, case):
    weights = [np.array(weight, dtype="float32") for weight in case["weights"]]
    layer = getattr(keras, METHODS[case["name"]])(len(weights[0]), len(weights[1]), **case["settings"])
    assert sum(weight.numel() for weight in counted_weights(layer)) == sum(weight.size for weight in weights)
    arranged = layout_of(case["name"], {}).arrangements(weights)[0]
    for ours, theirs in zip(counted_weights(layer), arranged, strict=False):  # which leaves out the spare bias
        ours.data.copy_(torch.tensor(theirs))
    return layer


@pytest.mark.parametrize(("keras", "problem", "case"), list(cases("recurrent")))
def test_outputs_and_states(keras, problem, case):
    layer, x, arguments = layer_of(keras, case), torch.tensor(problem["x"]), {}
    if "state" in case["call"]:
        arguments["initial_state"] = list(torch.tensor(problem["states"][: layer.states]))
    if "mask" in case["call"]:
        arguments["mask"] = x.any(2)
    outputs = layer(x, **arguments)
    for ours, theirs in zip(outputs if layer.return_state else [outputs], case["outputs"], strict=True):
        np.testing.assert_allclose(ours.detach(), theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("keras", "problem", "case"), list(cases("recurrent_dropout")))
def test_dropout_can_give_the_outputs_that_it_gives_in_keras(keras, problem, case):
    torch.manual_seed(0)
    layer, x = layer_of(keras, case), torch.tensor(problem["x"]).expand(8000, -1, -1)
    ours, theirs = layer(x).detach().double().round(decimals=5).unique(), torch.tensor(case["outputs"])
    if len(theirs) > 1000:  # there are more masks than samples, so each side has seen some of its own
        assert len(ours) == pytest.approx(len(theirs), rel=0.03)
        assert ks_2samp(ours, theirs).statistic < 0.035
    else:
        distances = (ours[:, None] - theirs).abs()
        assert max(distances.amin(0).max(), distances.amin(1).max()) < 1.1e-5  # one step of the rounding
    assert layer.eval()(x).std() < 1e-6


def test_a_layer_starts_as_in_keras_and_takes_other_initialisers():
    keras = Keras("2.1")
    lstm = keras.lstm(3, 2)
    assert lstm.bias_ih_l0.tolist() == [0, 0, 1, 1, 0, 0, 0, 0]
    torch.testing.assert_close(lstm.weight_hh_l0.T @ lstm.weight_hh_l0, torch.eye(2))
    assert keras.initialised(nn.Sequential(lstm), "ones")[0].weight_ih_l0.eq(1).all()
    gru = keras.initialised(keras.layer(keras.gru(3, 2), recurrent_initializer="zeros"), "ones")
    assert not gru.weight_hh_l0.any() and gru.weight_ih_l0.lt(1).all() and not gru.bias_hh_l0.requires_grad


@pytest.mark.parametrize("name", ["RNN", "LSTM", "GRU"])
def test_a_cell_starts_like_its_layer(name):
    def weights(kind):
        layer = getattr(nn, kind)(3, 2)
        torch.manual_seed(0)
        return [(weight.tolist(), weight.requires_grad) for weight in Keras("3").initialised(layer).parameters()]

    assert weights(f"{name}Cell") == weights(name)


@pytest.mark.parametrize("release", ["2.1", "3"])
def test_a_fit_trains_one_and_penalises_its_output(release):
    keras, x = Keras(release), torch.linspace(-1, 1, 24).reshape(8, 3, 1)

    def losses(**rules):
        data = x, x.mean(1)
        return curves(fit(model=lambda: keras.layer(keras.gru(1, 1), **rules), data=data, epochs=2))["loss"]

    plain = losses()
    assert plain[1] < plain[0] < losses(activity_regularizer="l1")[0]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda keras: keras.lstm(3, 2, activation="tahn"), "Did you mean 'tanh'"),
        (lambda keras: keras.gru(3, 2, dropout=1), "less than 1"),
        (lambda keras: keras.gru(3, 2)(torch.zeros(5, 3)), r"\(batch, time, 3\)"),
        (lambda keras: keras.lstm(3, 2)(torch.zeros(5, 4, 3), torch.zeros(5, 2)), "initial state"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ReproError, match=message):
        mistake(Keras("3"))
