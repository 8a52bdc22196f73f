"""The module that `import --to` writes."""

import runpy
from pathlib import Path

import pytest

from repro import References
from repro.errors import ReproError
from repro.porting.scaffold import write_port
from repro.sources.printed import parse
from repro.sources.printed.document import Cell

BAR = "20/20 [==============================] - 1s 3ms/step"
COMPILED = "model = Sequential([Dense(1)])\nmodel.compile('sgd', 'mse')\n"


def epochs(first, last, planned=None):
    lines = f"{BAR} - loss: 0.4000 - val_loss: 0.5000\n"
    return "".join(f"Epoch {epoch}/{planned or last}\n{lines}" for epoch in range(first, last + 1))


def written(*cells, fit=1):
    write_port(parse("book", [Cell(COMPILED, ""), *cells]), fit, Path("mine.py"))
    return Path("mine.py").read_text()


def experiment_of(*cells, fit=1):
    written(*cells, fit=fit)
    return runpy.run_path("mine.py")["experiment"]


def test_a_continued_fit_comes_with_the_fits_that_lead_to_it():
    experiment = experiment_of(
        Cell("model.fit(x, y, 8, epochs=2, class_weight={0: 1, 1: 2.5}, validation_split=0.2)", epochs(1, 2)),
        Cell("other = Sequential([Dense(1)])\nother.fit(x, y, epochs=5)", epochs(1, 5)),
        Cell("model.fit(x, y, epochs=3, initial_epoch=2, validation_split=0.2)", epochs(3, 3)),
        Cell("model.compile('sgd', 'mse')\nmodel.fit(x, y, validation_split=0.2)", epochs(1, 1)),
        fit=4,
    )
    fits = experiment.fits
    assert [(fit.initial_epoch, fit.epochs, fit.batch_size) for fit in fits] == [(0, 2, 8), (2, 3, 32), (0, 1, 32)]
    assert [fit.class_weight for fit in fits] == [{0: 1, 1: 2.5}, None, None]
    assert [fit.continues.keeps_optimizer for fit in fits[1:]] == [True, False]
    losses = [(figure.fit, figure.epoch) for figure in experiment.references.figures if figure.metric == "loss"]
    assert losses == [(1, 1), (1, 2), (2, 3), (3, 1)]


@pytest.mark.parametrize(
    ("between", "blank"),
    [
        ("x = x[::2]", "data"),
        ("model.layers[0].trainable = False", "frozen"),
        ("model = Sequential([model, Dense(2)])\nmodel.compile('sgd', 'mse')", "model"),
        ("model.optimizer.learning_rate = 0.5", "optimizer"),
    ],
)
def test_what_changed_between_two_fits_is_a_blank(between, blank):
    fit = Cell("model.fit(x, y, epochs=2)", epochs(1, 2))
    module = written(fit, Cell(between, ""), fit, fit=2)
    assert [line.split("=")[0].strip() for line in module.splitlines() if "=...," in line] == [blank]


@pytest.mark.parametrize(
    ("earlier", "message"),
    [
        ([Cell("model.load_weights('a')", "")], "trained or loaded before"),
        ([Cell("model.fit(x, y, epochs=9)", epochs(1, 2, 9) + "Epoch 3/9\n", failed=True)], "interrupted"),
    ],
)
def test_weights_that_a_port_cannot_get_to_are_refused(earlier, message):
    printout = parse("book", [Cell(COMPILED, ""), *earlier, Cell("model.fit(x, y)", epochs(1, 1))])
    with pytest.raises(ReproError, match=message):
        write_port(printout, len(printout.fits), Path("mine.py"))


ARGUMENTS = [
    ("model.fit(x, y, 8, steps_per_epoch=20, validation_steps=2)", "steps_per_epoch=20,\n    validation_steps=2,"),
    ("model.fit(x, y, class_weight=balanced(y))", "class_weight=...,"),
    ("weights = {0: 1}\nmodel.fit(x, y, class_weight=weights)\nweights[0] = 9", "class_weight={0: 1},"),
    ("model.compile('sgd', ['mse', 'mae'])\nmodel.fit(x, y)", 'loss=[keras.loss("mse"), keras.loss("mae")],'),
    ("model.compile('sgd', 'mse', loss_weights={'a': 0.5})\nmodel.fit(x, y)", 'loss_weights={"a": 0.5},'),
    ("model.compile('sgd', 'mse', loss_weights={'\"+evil': 0.5})\nmodel.fit(x, y)", "loss_weights=...,"),
    ("model.compile(metrics=[BinaryAccuracy(name='accuracy', threshold=0.9)])\nmodel.fit(x, y)", "metrics=...,"),
    ("model.compile(metrics=[Precision(name='accuracy')])\nmodel.fit(x, y)", "metrics=...,"),
    ("model.fit(x, y, callbacks=[TensorBoard(), ReduceLROnPlateau(factor=0.5)])", "ReduceLROnPlateau(factor=0.5)],"),
    ("model.fit(x, y, callbacks=[EarlyStopping(monitor='val_acc')])", "callbacks=...,"),
    ("model.fit(x, y, callbacks=[mine()])", "callbacks=...,"),
]


@pytest.mark.parametrize(("code", "expected"), ARGUMENTS)
def test_an_argument_is_copied_or_left_blank(code, expected):
    assert expected in written(Cell(code, epochs(1, 1)))


def test_metrics_whose_names_say_all_need_no_argument():
    code = "model.compile('sgd', 'mse', metrics=['acc', keras.metrics.AUC(name='auc')])\nmodel.fit(x, y)"
    assert "metrics=" not in written(Cell(code, epochs(1, 1)))


STOPPING = "model.fit(x, y, epochs=9, callbacks=[EarlyStopping(patience=1, restore_best_weights=True)])"
ENDINGS = {
    "a callback": (Cell(STOPPING, epochs(1, 3, 9)), True),
    "a callback that says so": (Cell("", epochs(1, 3, 9) + "Epoch 00003: early stopping\n"), True),
    "an interruption": (Cell(STOPPING, epochs(1, 3, 9), failed=True), False),
    "saved while it ran": (Cell(STOPPING, epochs(1, 3, 9) + "Epoch 4/9\n"), False),
    "a gap": (Cell(STOPPING, epochs(1, 3, 9) + "[output truncated]\n"), False),
    "a log that ends": (Cell("", epochs(1, 3, 9)), False),
}


@pytest.mark.parametrize(("cell", "stopped"), ENDINGS.values(), ids=ENDINGS)
def test_only_a_callback_stops_a_fit_early(cell, stopped):
    assert f"epochs={9 if stopped else 3}," in written(cell)
    assert References.beside("mine.py").stopped_early == stopped


def test_restored_weights_are_a_reference_if_the_port_restores_them_too():
    module = written(Cell(STOPPING, epochs(1, 3, 9)), Cell("model.evaluate(x_test, y_test)", f"{BAR} - loss: 0.2000\n"))
    assert "callbacks=[keras.callbacks.EarlyStopping(patience=1, restore_best_weights=True)]," in module
    assert References.beside("mine.py").figures[-1].metric == "test_loss"


LOADINGS = {
    "its weights": ("model.load_weights('best.h5')", True),
    "the whole model": ("model = load_model('best.h5')", True),
    "another file": ("model.load_weights('other.h5')", False),
    "perhaps": ("if wanted:\n    model.load_weights('best.h5')", False),
    "overwritten": ("other.save('best.h5')\nmodel.load_weights('best.h5')", False),
    "another loss": ("model.compile('sgd', 'mae')\nmodel.load_weights('best.h5')", False),
}


@pytest.mark.parametrize(("loading", "taken"), LOADINGS.values(), ids=LOADINGS)
def test_the_fits_own_checkpoint_is_a_reference_with_its_callback(loading, taken):
    fit = Cell("model.fit(x, y, epochs=2, callbacks=[ModelCheckpoint('best.h5', save_best_only=True)])", epochs(1, 2))
    module = written(fit, Cell(f"{loading}\nmodel.evaluate(x_test, y_test)", f"{BAR} - loss: 0.2000\n"))
    assert ("callbacks=[keras.callbacks.ModelCheckpoint(save_best_only=True)]," in module) == taken
    assert (References.beside("mine.py").figures[-1].metric == "test_loss") == taken
