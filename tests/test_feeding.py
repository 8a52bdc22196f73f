"""Every form of data, and which batches make an epoch."""

import itertools

import pandas as pd
import pytest
import torch
from builder import STILL, X, Y, curves, fit, keras, outcome, unit
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from repro import Data, Keras, ReproError
from repro.data import sources


def batches():
    yield from zip(X.split(4), Y.split(4), strict=True)


class Streamed(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


FORMS = {
    "arrays": (X.numpy().astype("float64"), Y.numpy()),
    "lists": (X.tolist(), Y.tolist()),
    "a list of rows": (list(X.numpy()), list(Y.numpy())),
    "a list of one input": ([X.numpy()], [Y.numpy()]),
    "frames": (pd.DataFrame(X.numpy(), index=range(10, 0, -1)), pd.Series(Y.numpy())),
    "weights of 1": (X, Y, torch.ones(10)),
    "a data set": TensorDataset(X, Y),
    "pairs": list(zip(X, Y, strict=True)),
    "a DataLoader": DataLoader(TensorDataset(X, Y), batch_size=4),
    "a DataLoader of a stream": DataLoader(Streamed(), batch_size=4),
    "a generator function": batches,
    "a generator function in Data": Data(batches),
    "a function that makes a generator": lambda: Data(batches()),
}


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_every_form_of_data_trains_alike(data):
    settings = {"batch_size": 4, "shuffle": False, "epochs": 3}
    assert curves(fit(data=data, **settings))["loss"] == pytest.approx(curves(fit(**settings))["loss"])


def test_a_frame_may_mix_types():
    frame = pd.DataFrame({"size": [1, 2], "sold": [True, False], "price": pd.array([0.5, 1.5], dtype="Float64")})
    summing = fit(model=lambda: keras.initialised(nn.Linear(3, 1), "ones"), data=(frame, [2.5, 3.5]))
    assert curves(summing)["loss"] == [0]


def test_a_data_set_that_is_too_large_is_read_as_needed(monkeypatch):
    whole = curves(fit(data=TensorDataset(X, Y), batch_size=4, epochs=2, validation_split=0.2))
    monkeypatch.setattr(sources, "MOST_BYTES_HELD", 10)
    assert sources.source_of(TensorDataset(X, Y), torch.device("cpu")).origin is not None
    assert curves(fit(data=TensorDataset(X, Y), batch_size=4, epochs=2, validation_split=0.2)) == whole


def test_an_endless_stream_is_read_no_further_than_training_needs():
    def counting():
        for number in itertools.count():
            read.append(number)
            yield torch.zeros(2, 1), torch.full((2,), number)

    read = []
    endless = fit(data=counting, loss=keras.loss("mae"), optimizer=STILL, steps_per_epoch=3, epochs=2)
    assert curves(endless)["loss"] == [1, 4] and max(read) == 5


@pytest.mark.parametrize(("release", "means"), [("2.15", [1.5, 5.5, 4.5, 3.5]), ("3", [1.5, 5.5, 8.5, 1.5])])
def test_an_epoch_of_some_steps_goes_on_where_the_last_one_stopped(release, means):
    data = torch.zeros(10, 1), torch.arange(10.0)
    partial = fit(
        data=data, loss=keras.loss("mae"), optimizer=STILL, batch_size=2, steps_per_epoch=2, epochs=4, shuffle=False
    )
    assert curves(partial, keras=Keras(release))["loss"] == means


def test_validation_steps_start_from_the_top_each_time():
    data = torch.zeros(10, 1), torch.arange(10.0)
    validated = fit(
        data=Data(data, validation=data),
        loss=keras.loss("mae"),
        optimizer=STILL,
        batch_size=2,
        validation_steps=2,
        epochs=2,
    )
    assert curves(validated)["val_loss"] == [1.5, 1.5]


@pytest.mark.parametrize(("is_generator", "losses"), [(False, [0.5, 0.5]), (True, [0.5, 2.5])])
def test_validation_on_a_generator_goes_on_where_it_stopped(is_generator, losses):
    def counting():
        return ((torch.zeros(1, 1), torch.tensor([number])) for number in itertools.count())

    def data():
        return Data((X, Y), validation=counting() if is_generator else counting)

    validated = fit(data=data, loss=keras.loss("mae"), optimizer=STILL, validation_steps=2, epochs=2)
    assert curves(validated)["val_loss"] == losses


def test_a_stream_may_change_its_shapes():
    def sequences():
        for length in (3, 3, 3, 5, 3):
            yield torch.ones(4, length, 1), torch.zeros(4, length, 1)

    assert curves(fit(data=sequences, optimizer=STILL))["loss"] == [1]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"data": batches()}, {}, "can be read only once"),
        ({"data": batches, "validation_split": 0.2}, {}, "cannot cut a stream"),
        ({"data": batches}, {"batch_size": 2}, "batch_size cannot change the batches"),
        ({"data": DataLoader(X)}, {}, "must be a pair"),
        ({"data": pd.DataFrame({"a": [1]})}, {}, "not DataFrame"),
        ({"data": (pd.DataFrame({"city": ["Oslo"]}), [1])}, {}, "hold 'Oslo'"),
        ({"sample_weight": [1, 2]}, {}, "one weight for each input"),
    ],
)
def test_what_cannot_be_fed_is_named(changes, options, message):
    with pytest.raises(ReproError, match=message):
        outcome(fit(**changes), options=options)


def test_a_dict_of_one_output_is_that_output():
    def model():
        layer = unit()
        layer.register_forward_hook(lambda _layer, _inputs, outputs: {"line": outputs})
        return layer

    named = fit(model=model, data=(X, {"line": Y}), loss={"line": keras.loss("mse")}, metrics=["mae"])
    assert curves(named) == curves(fit(metrics=["mae"]))
