"""Keras's behaviour against numbers that tests/recorder took from the real releases."""

import json

import numpy as np
import pytest
import torch
from conftest import DATA, write
from torch import nn

import repro
from repro import Experiment, Fit, Keras, ReproError
from repro.keras.releases import default_shuffle

RECORDS = {
    release: json.loads((DATA / f"keras-{release}.json").read_text()) for release in ("2.1", "tf-2.0", "2.15", "3")
}


def cases(part):
    for release, record in RECORDS.items():
        listed = record[part]["cases"] if "cases" in record[part] else record[part]
        for index, case in enumerate(listed):
            yield pytest.param(Keras(release), record[part], case, id=f"{release}-{index}-{case.get('name', part)}")


def dense(kernel):
    layer = nn.Linear(*np.shape(kernel))
    layer.weight.data, layer.bias.data = torch.tensor(kernel, dtype=torch.float32).T.clone(), 0 * layer.bias.data
    return layer


def curves(model, watched=0, **settings):
    watch = {f"w{index}": lambda layer, index=index: layer.weight.T.flatten()[index] for index in range(watched)}
    run = repro.run(Experiment(Fit(model=lambda: model, watch=watch, **settings)), device="cpu", save_weights=True)
    assert run.verdict == "inconclusive", run
    model.load_state_dict(torch.load(run.folder / "experiment" / "seed-0.pt"))
    found = {curve.metric: curve.median for curve in run.experiments[0].curves}
    return found, np.array([found[name] for name in watch]).T


@pytest.mark.parametrize(("keras", "problem", "case"), list(cases("optimizers")))
def test_optimizers(keras, problem, case):
    rate = {"learning_rate": lambda step: 0.01 * case["step_factor"] ** step} if "step_factor" in case else {}
    found, weights = curves(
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
    assert (np.abs(weights - expected) / np.abs(expected).max(0)).max() < 1e-4


@pytest.mark.parametrize(("keras", "problem", "case"), list(cases("losses")))
def test_losses(keras, problem, case):
    found, weights = curves(
        dense(case["start"]),
        watched=np.size(case["start"]),
        data=(problem["x"], case["y"]),
        loss=keras.loss(case["name"], from_logits=case["from_logits"]),
        optimizer=keras.optimizer("sgd", lr=0.1),
        epochs=len(case["loss"]),
    )
    np.testing.assert_allclose(found["loss"], case["loss"], rtol=1e-4)
    np.testing.assert_allclose(found.get("accuracy", []), case["accuracy"])
    np.testing.assert_allclose(weights, np.reshape(case["kernel"], weights.shape), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("keras", "_", "case"), list(cases("batch_norm")))
def test_batch_norm(keras, _, case):
    layer, data = keras.batch_norm(2), tuple(np.moveaxis(case[name], -1, 1) for name in "xy")
    found, _ = curves(layer, data=data, loss=keras.loss("mse"), optimizer=keras.optimizer("sgd", lr=0.1), epochs=5)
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


@pytest.mark.parametrize("release", RECORDS)
@pytest.mark.parametrize("name", RECORDS["3"]["initializers"])
def test_initialisers(release, name):
    torch.manual_seed(0)
    plain = {"dense": nn.Linear(300, 500), "embedding": nn.Embedding(1000, 100), "lstm": nn.LSTM(100, 150)}
    layer = Keras(release).initialised(*[plain[name]] if name in plain else [nn.Conv2d(40, 300, 3), name])
    weights = [weight for weight in layer.parameters() if weight.requires_grad]
    for weight, recorded in zip(weights, RECORDS[release]["initializers"][name], strict=True):
        assert weight.std().item() == pytest.approx(recorded["std"], rel=0.015)
        uncut = recorded["max"] > 3 * recorded["std"]  # the largest draw of those is itself random
        assert weight.abs().max().item() == pytest.approx(recorded["max"], rel=0.3 if uncut else 0.01)


@pytest.mark.parametrize("release", RECORDS)
def test_shuffling(release):
    recorded = RECORDS["3"]["keras"] if release == "3" else release
    assert {default_shuffle(recorded, seed) for seed in (0, 1)} == {RECORDS[release]["shuffle"]}
    assert {default_shuffle("3", seed) for seed in (0, 1)} == {True, "once"}


def test_an_inner_initialiser_is_kept():
    keras = Keras("3")
    model = keras.initialised(nn.Sequential(keras.initialised(nn.Linear(2, 2), "ones"), nn.Linear(2, 2)))
    assert model[0].weight.eq(1).all() and not model[1].bias.any()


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
