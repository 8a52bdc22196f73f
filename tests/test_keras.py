"""Keras's behaviour against numbers that tests/recorder took from the real releases."""

import json

import numpy as np
import pytest
import torch
from conftest import DATA, write
from direct import train
from torch import nn

import repro
from repro import Data, Experiment, Fit, Keras, ReproError
from repro.keras.releases import default_shuffle

RELEASES = ("2.1", "2.3", "tf-1.15", "tf-2.0", "2.8", "2.15", "3")  # 2.3 and tf-1.15 have only some parts
RECORDS = {release: json.loads((DATA / f"keras-{release}.json").read_text()) for release in RELEASES}


def cases(part):
    for release, record in RECORDS.items():
        if part not in record:
            continue
        listed = record[part]["cases"] if "cases" in record[part] else record[part]
        for index, case in enumerate(listed):
            yield pytest.param(Keras(release), record[part], case, id=f"{release}-{index}-{case.get('name', part)}")


def dense(kernel):
    layer = nn.Linear(*np.shape(kernel))
    layer.weight.data, layer.bias.data = torch.tensor(kernel, dtype=torch.float32).T.clone(), 0 * layer.bias.data
    return layer


def curves(keras, model, watched=0, **settings):
    watch = {f"w{index}": lambda layer, index=index: layer.weight.T.flatten()[index] for index in range(watched)}
    found = train(Fit(model=lambda: model, watch=watch, **settings), keras=keras)
    return found, np.array([found[name] for name in watch]).T


@pytest.mark.parametrize(("keras", "problem", "case"), list(cases("optimizers")))
def test_optimizers(keras, problem, case):
    rate = {}
    if "step_factor" in case:
        rate["learning_rate"] = keras.schedules.ExponentialDecay(0.01, 1, case["step_factor"])
    found, weights = curves(
        keras,
        dense(np.zeros((4, 1))),
        watched=4,
        data=(problem["x"], problem["y"]),
        loss=keras.loss("mse"),
        optimizer=keras.optimizer(case["name"], **case["settings"], **rate),
        schedule=(lambda epoch, lr: lr * case["epoch_factor"]) if "epoch_factor" in case else None,
        epochs=len(case["loss"]),
    )
    np.testing.assert_allclose(found["loss"], case["loss"], rtol=1e-5)
    # Each weight against its own size, since the smallest are the ones that show epsilon.
    expected = np.squeeze(case["kernel"])
    assert (np.abs(weights[2::3] - expected) / np.abs(expected).max(0)).max() < 1e-4


@pytest.mark.parametrize(("keras", "_", "case"), list(cases("schedules")))
def test_schedules(keras, _, case):
    schedule = getattr(keras.schedules, case["name"])(*case["args"], **case["kwargs"])
    weight = torch.zeros((), dtype=torch.float64, requires_grad=True)
    optimizer = keras.optimizer("sgd", learning_rate=schedule)([weight])
    for step, rate in enumerate(case["rates"]):
        before = weight.item()
        weight.grad = torch.ones_like(weight)
        optimizer.step()
        assert [schedule(step), before - weight.item()] == pytest.approx([rate, rate], rel=1e-5, abs=1e-8)


def assert_trains_alike(keras, model, weights, case, data, **settings):
    """`weights` are views of the model's own, in Keras's order and layout."""
    for weight, start in zip(weights(), case["start"], strict=True):
        weight.detach().copy_(torch.tensor(start))
    data = Data(data, validation=data)
    found, _ = curves(
        keras, model, data=data, loss=keras.loss("mse"), epochs=2, batch_size=4, shuffle=False, **settings
    )
    for weight, end in zip(weights(), case["end"], strict=True):
        np.testing.assert_allclose(weight.detach(), end, rtol=1e-5, atol=2e-6)
    np.testing.assert_allclose(found["val_loss"], case["val_loss"], rtol=1e-5)
    # In TensorFlow 1, nothing makes the update wait until the printed penalty has read the weights.
    has_penalty = case.get("l2") or any("regularizer" in setting for setting in case["settings"])
    if keras.release != "2.1" or not has_penalty:
        np.testing.assert_allclose(found["loss"], case["loss"], rtol=1e-5)


@pytest.mark.parametrize(("keras", "problem", "case"), list(cases("embeddings")))
def test_embeddings_are_updated_as_in_tensorflow(keras, problem, case):
    table = keras.layer(nn.Embedding(4, 1), embeddings_regularizer=case["l2"] and keras.regularizers.l2(case["l2"]))
    model = nn.Sequential(table, nn.Flatten())
    optimizer = keras.optimizer(case["name"], **case["settings"])
    data = problem["x"], problem["y"]
    if np.isnan(case["loss"]).any():  # Nadam of Keras 2.15 divides by zero in a model that has only one weight
        fit = Fit(model=lambda: model, data=data, loss=keras.loss("mse"), optimizer=optimizer, epochs=2)
        assert "NaN" in repro.run(Experiment(fit)).experiments[0].reason
    else:
        assert_trains_alike(keras, model, lambda: [table.weight], case, data, optimizer=optimizer)


class LastStep(nn.Module):
    def forward(self, results):
        return results[0][:, -1]


def layer_and_weights(keras, name):
    if name == "dense":
        linear = nn.Linear(3, 2)
        return nn.Sequential(linear, nn.Tanh()), lambda: [linear.weight.T, linear.bias]
    if name == "conv":
        conv = nn.Conv2d(2, 2, 2)
        return nn.Sequential(conv, nn.Flatten()), lambda: [conv.weight.permute(2, 3, 1, 0), conv.bias]
    if name == "lstm":
        lstm = keras.initialised(nn.LSTM(1, 2, batch_first=True))
        return nn.Sequential(lstm, LastStep()), lambda: [lstm.weight_ih_l0.T, lstm.weight_hh_l0.T, lstm.bias_ih_l0]
    norm = keras.batch_norm(2)
    return norm, lambda: [norm.weight, norm.bias, norm.running_mean, norm.running_var]


@pytest.mark.parametrize(("keras", "problem", "case"), list(cases("layer_rules")))
def test_regularisers_constraints_and_freezing(keras, problem, case):
    settings = dict(case["settings"])
    frozen = [] if settings.pop("trainable", True) else ["0"]
    if keras.release == "2.1" and not frozen:  # as in the recorder
        frozen = ["1"]
    for setting, value in settings.items():
        if isinstance(value, list):
            namespace = keras.regularizers if "regularizer" in setting else keras.constraints
            settings[setting] = getattr(namespace, value[0])(*value[1:])
    layer, weights = layer_and_weights(keras, case["name"])
    model = nn.Sequential(keras.layer(layer, **settings), nn.Linear(2, 1, bias=False))
    x = np.array(problem["x"][case["name"]])
    data = (np.moveaxis(x, -1, 1) if case["name"] == "conv" else x), problem["y"]
    optimizer = keras.optimizer("sgd", lr=0.1)
    assert_trains_alike(
        keras, model, lambda: [*weights(), model[1].weight.T], case, data, optimizer=optimizer, frozen=frozen
    )


@pytest.mark.parametrize(("keras", "_", "case"), list(cases("batch_norm")))
def test_batch_norm(keras, _, case):
    layer, data = keras.batch_norm(2), tuple(np.moveaxis(case[name], -1, 1) for name in "xy")
    found, _ = curves(
        keras, layer, data=data, loss=keras.loss("mse"), optimizer=keras.optimizer("sgd", lr=0.1), epochs=5
    )
    np.testing.assert_allclose(found["loss"], case["loss"], rtol=1e-5)
    ours = torch.stack([layer.weight, layer.bias, layer.running_mean, layer.running_var]).detach()
    np.testing.assert_allclose(ours, case["weights"], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("keras", "problem", "case"), list(cases("same_padding")))
def test_same_padding(keras, problem, case):
    size, stride = case["size"], case["stride"]
    convolution = keras.initialised(nn.Conv2d(1, 1, size, stride), "ones")
    layer = {"conv": convolution, "max": nn.MaxPool2d(size, stride), "average": nn.AvgPool2d(size, stride)}[
        case["kind"]
    ]
    output = keras.same(layer)(torch.tensor([[problem["x"]]]))
    np.testing.assert_allclose(output[0, 0].detach(), case["output"], atol=1e-5)


def initialised_layer(keras, name):
    chosen = {"kernel_initializer": "he_uniform", "recurrent_initializer": "lecun_uniform", "bias_initializer": "ones"}
    builders = {
        "dense": lambda: nn.Linear(300, 500),
        "embedding": lambda: nn.Embedding(1000, 100),
        "lstm": lambda: nn.LSTM(100, 150),
        "he_embedding": lambda: keras.layer(nn.Embedding(1000, 100), embeddings_initializer="he_uniform"),
        "transposed": lambda: keras.layer(nn.ConvTranspose2d(40, 300, 3), kernel_initializer="he_uniform"),
        "depthwise": lambda: nn.Conv2d(900, 1800, 5, groups=900),
        "grouped": lambda: nn.Conv2d(80, 300, 3, groups=4),
        "chosen_lstm": lambda: keras.layer(nn.LSTM(100, 150), **chosen),
        "attention": lambda: nn.MultiheadAttention(256, 8, bias=False),
    }
    return keras.initialised(builders[name]()) if name in builders else keras.initialised(nn.Conv2d(40, 300, 3), name)


@pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release in RECORDS for name in RECORDS[release].get("initializers", [])]
)
def test_initialisers(release, name):
    torch.manual_seed(0)
    weights = [weight for weight in initialised_layer(Keras(release), name).parameters() if weight.requires_grad]
    if name == "attention":
        weights = [*weights[0].chunk(3), weights[1]]
    for weight, recorded in zip(weights, RECORDS[release]["initializers"][name], strict=True):
        assert weight.std().item() == pytest.approx(recorded["std"], rel=0.015)
        uncut = recorded["max"] > 3 * recorded["std"]  # the largest draw of those is itself random
        assert weight.abs().max().item() == pytest.approx(recorded["max"], rel=0.3 if uncut else 0.01)


@pytest.mark.parametrize("release", [release for release in RECORDS if "shuffle" in RECORDS[release]])
def test_shuffling(release):
    recorded = RECORDS["3"]["keras"] if release == "3" else release
    assert {default_shuffle(recorded, seed) for seed in (0, 1)} == {RECORDS[release]["shuffle"]}
    assert {default_shuffle("3", seed) for seed in (0, 1)} == {True, "once"}


def test_an_inner_initialiser_is_kept():
    keras = Keras("3")
    model = keras.initialised(nn.Sequential(keras.initialised(nn.Linear(2, 2), "ones"), nn.Linear(2, 2)))
    assert model[0].weight.eq(1).all() and not model[1].bias.any()


def test_an_outer_initialiser_leaves_embeddings_alone():
    model = Keras("3").initialised(nn.Sequential(nn.Embedding(9, 2), nn.Linear(2, 2)), "ones")
    assert model[0].weight.abs().max() <= 0.05 and model[1].weight.eq(1).all()


def test_keras_2_2_makes_up_for_the_cut():
    torch.manual_seed(0)
    weight = Keras("2.2.4").initialised(nn.Linear(200, 500), "he_normal").weight
    assert weight.std().item() == pytest.approx(0.1, rel=0.015)


@pytest.mark.parametrize(
    ("release", "family"),
    [
        ("2.2.4", "2.1"),
        ("tf.keras 2.0", "tf-2.0"),
        ("2.10", "tf-2.0"),
        ("2.11", "2.15"),
        ("tf-2.16", "3"),
        ("3.5", "3"),
    ],
)
def test_releases_map_to_their_family(release, family):
    assert Keras(release).family == family


@pytest.mark.parametrize("release", ["1.2", "2", "2.1.2", "tf-1.8", "4", "latest"])
def test_unknown_releases_are_refused(release):
    with pytest.raises(ReproError, match="not known"):
        Keras(release)


def test_a_setting_that_the_release_lacks_is_refused():
    with pytest.raises(ReproError, match="Did you mean 'momentum'"):
        Keras("3").optimizer("sgd", momentun=0.9)
    with pytest.raises(ReproError, match="'decay'"):
        Keras("3").optimizer("sgd", decay=0.1)


BAR_PORT = """
import torch
from repro import Data, Experiment, Fit, Keras, References
keras = Keras("{release}")
x = torch.linspace(-1, 1, 100)[:, None]
rows = x, 3 * x**2 + 2 * x
fit = Fit(model=lambda: keras.initialised(torch.nn.Linear(1, 1), "zeros"), data=Data(rows, test=rows), epochs=3,
          loss=keras.loss("mse"), optimizer=keras.optimizer("sgd", lr=0.05), shuffle=False)
experiment = Experiment(fit, references=References.beside(__file__), deterministic=True)
"""


@pytest.mark.parametrize(
    ("log", "release", "reading"),
    [
        ("keras-3.16", "3", None),
        ("keras-3.10", "3", "mean of running means"),
        ("keras-3.10", "3.10", "mean of running means"),
        ("tf-2.4", "2.4", "mean of running means"),
        ("tf-2.0", "tf-2.0", "halfway to last batch"),
        ("tf-2.0-dataset", "tf-2.0", "mean of batch means"),
    ],
)
def test_a_right_port_passes_whatever_the_bar_printed(cli, log, release, reading):
    assert cli("import", DATA / f"bar-{log}.txt", "--to", "port.py").status == 0
    port = write("port.py", BAR_PORT.format(release=release))
    outcome = repro.run(port)["port"]
    assert (outcome.verdict, outcome.reading) == ("reproduced", reading), outcome.reason
    assert repro.run(port, lr=0.0505).verdict == "differs"


def test_a_stated_release_rules_out_what_it_cannot_print(cli):
    cli("import", DATA / "bar-keras-3.10.txt", "--to", "port.py")
    assert repro.run(write("port.py", BAR_PORT.format(release="3.12"))).verdict == "differs"
