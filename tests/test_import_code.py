"""What `import` takes from a notebook's code. The cells are only parsed, so their names need not exist."""

from pathlib import Path

import pytest
from conftest import SHARED, needs_shared
from hypothesis import given
from hypothesis import strategies as st

from repro.porting.scaffold import write_port
from repro.sources.printed import parse
from repro.sources.printed.document import Cell
from repro.sources.printed.printout import Continuation, Reason

BAR = "[==============================] - 1s 3ms/step"
FITTED = "".join(f"Epoch {epoch}/2\n20/20 {BAR} - loss: 0.{5 - epoch}000\n" for epoch in (1, 2))
EVALUATED = f"5/5 {BAR} - loss: 0.2000\n"
BUILD = "model = Sequential([Dense(1)])\n"
COMPILE = "model.compile('sgd', 'mse')\n"
FIT = "model.fit(x, y, epochs=2)\n"


def read(*cells):
    return parse("book", [cell if isinstance(cell, Cell) else Cell(cell, "") for cell in cells])


def fit_of(code):
    return read(Cell(code, FITTED)).fits[0]


BATCH_SIZES = {
    "reassigned afterwards": ("size = 16\nFIT\nsize = 512", 16),
    "augmented": ("size = 16\nsize *= 4\nFIT", 64),
    "unpacked": ("rate, size = 0.1, 2**4\nFIT", 16),
    "from a dict": ("config = {'size': 8}\nconfig['size'] = 16\nsize = config['size']\nFIT", 16),
    "computed from data": ("size = 16\nsize = len(x)\nFIT", None),
    "in a branch that may not run": ("size = 16\nif on_gpu():\n    size = 64\nFIT", None),
    "in a branch that does not run": ("size = 16\nbig = False\nif big:\n    size = 64\nFIT", 16),
    "in a known loop": ("size = 4\nfor _ in range(2):\n    size *= 2\nFIT", 16),
    "in an unknown loop": ("size = 4\nwhile fits(size):\n    size *= 2\nFIT", None),
    "in a try": ("size = 4\ntry:\n    check()\n    size = 8\nexcept OSError:\n    pass\nFIT", None),
    "local to a function": ("size = 16\ndef other():\n    size = 1\nother()\nFIT", 16),
    "global in a function": ("size = 1\ndef other():\n    global size\n    size = 16\nother()\nFIT", 16),
    "a parameter": ("size = 1\ndef train(model, size=8):\n    FIT\ntrain(model, 16)", 16),
    "after magics and Python 2": ("%matplotlib inline\n!ls\nprint 'hello'\nsize = 16\nFIT", 16),
    "beside other fits": ("size = 16\nStandardScaler().fit(x)\nImageDataGenerator().fit(x, batch_size=1)\nFIT", 16),
    "beside a silent fit": ("size = 16\nother.fit(x, y, batch_size=1, verbose=0)\nFIT", 16),
    "known keywords": ("options = dict(batch_size=16)\nmodel.fit(x, y, **options)", 16),
    "keywords that were edited": ("options = {}\noptions['batch_size'] = 8\nmodel.fit(x, y, **options)", 8),
    "unknown keywords": ("model.fit(x, y, **options)", None),
    "the default": (FIT, 32),
    "a data set": ("model.fit(batches, epochs=2)", None),
    "edited after it ran": ("model.fit(x, y, batch_size=16, epochs=50)", None),
}


@pytest.mark.parametrize(("code", "expected"), BATCH_SIZES.values(), ids=BATCH_SIZES)
def test_a_setting_is_the_one_that_ran_or_a_blank(code, expected):
    code = code.replace("FIT", "model.fit(x, y, batch_size=size, epochs=2)")
    assert fit_of(BUILD + COMPILE + code).arguments.settings["batch_size"] == (expected and str(expected))


OPTIMIZERS = {
    "compiled again afterwards": (f"{COMPILE}{FIT}model.compile('adam', 'mae')", '"sgd"'),
    "another model is compiled": (f"{COMPILE}other.compile('adam', 'mae')\nre.compile('a')\n{FIT}", '"sgd"'),
    "under another name": (f"alias = model\nalias.compile('adam', 'mae')\n{FIT}", '"adam"'),
    "perhaps compiled again": (f"{COMPILE}if tune:\n    model.compile('adam', 'mae')\n{FIT}", None),
    "the model was replaced": (f"{COMPILE}model = build()\n{FIT}", None),
    "a rate that changes later": (f"r = 0.1\nbest = SGD(r)\nr /= 10\nmodel.compile(best)\n{FIT}", '"sgd", lr=0.1'),
    "a rate that is assigned": (f"{COMPILE}model.optimizer.learning_rate = 0.5\n{FIT}", None),
    "a rate that is set": (f"{COMPILE}K.set_value(model.optimizer.lr, 0.5)\n{FIT}", None),
    "a schedule": (f"model.compile(SGD(learning_rate=Decay(0.1)), 'mse')\n{FIT}", None),
    "the notebook's own class": (f"class SGD: pass\nmodel.compile(SGD(), 'mse')\n{FIT}", None),
}


@pytest.mark.parametrize(("code", "expected"), OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_the_optimizer_is_that_of_the_fitted_model(code, expected):
    assert fit_of(BUILD + code).arguments.settings["optimizer"] == (expected and f"keras.optimizer({expected})")


@pytest.mark.parametrize(("version", "expected"), [("2.15.0", '"sgd"'), ("2.9.0", '"sgd", lr=0.5'), ("", None)])
def test_some_releases_ignore_lr(version, expected):
    printout = read(Cell("tf.__version__", version), Cell(f"model.compile(SGD(lr=0.5), 'mse')\n{FIT}", FITTED))
    assert printout.fits[0].arguments.settings["optimizer"] == (expected and f"keras.optimizer({expected})")


def test_cells_that_ran_out_of_order_leave_a_blank():
    fit = Cell(f"{BUILD}{COMPILE}model.fit(x, y, batch_size=size)", FITTED, count=3)
    arguments = read(Cell("size = 16", "", count=1), fit, Cell("size = 64", "", count=2)).fits[0].arguments
    assert (arguments.settings["batch_size"], arguments.settings["loss"]) == (None, 'keras.loss("mse")')


def test_each_pass_of_a_loop_has_its_own_settings():
    code = f"for size in (16, 64):\n    {BUILD}    model.fit(x, y, batch_size=size, epochs=2)"
    fits = read(Cell(code, FITTED * 2)).fits
    assert [(fit.arguments.settings["batch_size"], fit.continues) for fit in fits] == [("16", None), ("64", None)]


STARTS = {
    "the same model": ("", Continuation(1, False, 0)),
    "compiled again": (COMPILE, Continuation(1, True, 0)),
    "shared layers": (f"model = Sequential(model.layers[:-1] + [Dense(2)])\n{COMPILE}", Continuation(1, True, 0)),
    "loaded": ("model = load_model('best.h5')", Continuation(None, None, 0)),
    "a new model": (BUILD + COMPILE, None),
    "copied weights": (
        f"old = model\n{BUILD}{COMPILE}model.layers[0].set_weights(old.layers[0].get_weights())",
        Continuation(1, True, 0),
    ),
    "a clone": (f"model = clone_model(model)\n{COMPILE}", None),
    "a new model, trained silently": (f"{BUILD}{COMPILE}model.fit(x, y, verbose=0)", Continuation(None, False, 0)),
}


@pytest.mark.parametrize(("between", "expected"), STARTS.values(), ids=STARTS)
def test_a_fit_knows_what_it_continues(between, expected):
    fits = read(BUILD + COMPILE, Cell(FIT, FITTED), between, Cell(FIT, FITTED)).fits
    assert [fit.continues for fit in fits] == [None, expected]


def test_a_loop_of_unknown_length_continues_its_model():
    fits = read(BUILD + COMPILE, Cell(f"for part in parts:\n    {FIT}", FITTED * 3)).fits
    assert [fit.continues and fit.continues.fit for fit in fits] == [None, 1, 2]


@pytest.mark.parametrize("branches", [("model.load_weights('a')\n", FIT), (FIT, "model.load_weights('a')\n")])
def test_a_fit_in_place_of_loading_starts_afresh(branches):
    code = "{}{}if cached:\n    {}else:\n    {}".format(BUILD, COMPILE, *branches)
    fit = read(Cell(code, FITTED), Cell("model.evaluate(x_test, y_test)", EVALUATED)).fits[0]
    assert (fit.continues, fit.test.figures) == (None, {"loss": "0.2000"})


TEST = "model.evaluate(x_test, y_test)"
EVALUATIONS = {
    "test data": (TEST, None),
    "training data": ("model.evaluate(x, y)", Reason.TRAINING_DATA),
    "training data under another name": (f"x_test = x\n{TEST}", Reason.TRAINING_DATA),
    "a part of the training data": ("model.evaluate(x[:160], y[:160])", Reason.TRAINING_DATA),
    "data of no known kind": ("model.evaluate(a, b)", Reason.UNKNOWN_DATA),
    "some steps": ("model.evaluate(x_test, y_test, steps=5)", Reason.PART_OF_DATA),
    "another model": ("other.evaluate(x_test, y_test)", Reason.OTHER_WEIGHTS),
    "a reloaded model": (f"model = load_model('best.h5')\n{TEST}", Reason.OTHER_WEIGHTS),
    "reloaded weights": (f"model.load_weights('best.h5')\n{TEST}", Reason.OTHER_WEIGHTS),
    "edited weights": (f"model.layers[0].set_weights(pruned)\n{TEST}", Reason.OTHER_WEIGHTS),
    "trained further": (f"model.fit(x, y, verbose=0)\n{TEST}", Reason.OTHER_WEIGHTS),
    "trained by other code": (f"helpers.train(model)\n{TEST}", Reason.OTHER_WEIGHTS),
    "another loss": (f"model.compile('sgd', 'mae')\n{TEST}", Reason.OTHER_WEIGHTS),
}


@pytest.mark.parametrize(("code", "reason"), EVALUATIONS.values(), ids=EVALUATIONS)
def test_an_evaluation_is_taken_only_where_it_belongs(code, reason):
    printout = read(BUILD + COMPILE, Cell(FIT, FITTED), Cell(code, EVALUATED))
    assert [item.reason for item in printout.unchecked] == ([reason] if reason else [])
    assert (printout.fits[0].test is None) == bool(reason)


SLICES = "x, y, x_test, y_test = X[:160], Y[:160], X[160:], Y[160:]"
SPLIT = "x, x_test, y, y_test = sklearn.train_test_split(X, Y)"
BEFORE_AND_AFTER = {
    "as it was loaded": ("", "", None),
    "scaled like the training data": ("x = x / 255", "x_test = x_test / 255.0", None),
    "reshaped": ("", "x_test = x_test.reshape(-1, 4)", None),
    "by one scaler": ("s = Scaler()\nx = s.fit_transform(x)", "x_test = s.transform(x_test)", None),
    "centred on the training data": ("mean = x.mean()\nx = x - mean", "x_test = x_test - mean", None),
    "by one function": ("def f(a):\n    a[a > 1] = 1\n    return a\nx = f(x)", "x_test = f(x_test)", None),
    "scaled in another way": ("x = x / 255", "x_test = x_test / 128", Reason.ALTERED_DATA),
    "noisy": ("", "x_test = x_test + normal(0, 1)", Reason.ALTERED_DATA),
    "noisy, then reshaped": ("", "x_test = (x_test + noise).reshape(4)", Reason.ALTERED_DATA),
    "mapped in another way": ("x = x.map(lambda a: a)", "x_test = x_test.map(lambda a: -a)", Reason.ALTERED_DATA),
    "noisier": ("x = x + normal(0, 0.1)", "x_test = x_test + normal(0, 0.5)", Reason.ALTERED_DATA),
    "a column is overwritten": ("", "x_test[:, 0] = 0", Reason.ALTERED_DATA),
    "overwritten before the fit": ("x_test[0][1] = 0", "", Reason.ALTERED_DATA),
    "other labels": ("", "y_test = permutation(y_test)", Reason.ALTERED_DATA),
    "shuffled in place": ("", "np.random.shuffle(y_test)", Reason.ALTERED_DATA),
    "the first rows": ("", "x_test, y_test = x_test[:10], y_test[:10]", Reason.ALTERED_DATA),
    "one class": ("", "x_test, y_test = x_test[y_test == 1], y_test[y_test == 1]", Reason.ALTERED_DATA),
    "trained on": ("x, y = concatenate([x, x_test]), concatenate([y, y_test])", "", Reason.TRAINING_DATA),
    "trained on, then reshaped": ("x = concatenate([x, x_test])", "x_test = x_test.reshape(4)", Reason.TRAINING_DATA),
}


@pytest.mark.parametrize("loading", [SLICES, SPLIT], ids=["slices", "split"])
@pytest.mark.parametrize(("before", "after", "reason"), BEFORE_AND_AFTER.values(), ids=BEFORE_AND_AFTER)
def test_test_data_is_prepared_as_the_training_data_was(loading, before, after, reason):
    printout = read(loading, before, Cell(BUILD + FIT, FITTED), after, Cell(TEST, EVALUATED))
    assert [item.reason for item in printout.unchecked] == ([reason] if reason else [])
    assert (printout.fits[0].test is None) == bool(reason)


def test_data_that_is_spoilt_later_does_not_displace_the_validation_data():
    fit = Cell(f"{BUILD}model.fit(x, y, validation_data=(x_test, y_test))", FITTED)
    spoilt = Cell(f"x_test[:, 0] = 0\n{TEST}", EVALUATED.replace("0.2", "0.9"))
    assert read(fit, Cell(TEST, EVALUATED), spoilt).fits[0].test.figures == {"loss": "0.2000"}


WITH_ACCURACY = FITTED.replace("000\n", "000 - acc: 0.5000\n")
SHOWN = {
    "the cell's value": ("score", "[0.25, 0.875]", {"loss": "0.25", "accuracy": "0.875"}),
    "a printed list": ("print(score)", "[0.25, 0.875]", {"loss": "0.25", "accuracy": "0.875"}),
    "one item": ("score[1]", "0.875", {"accuracy": "0.875"}),
    "a wrong label": ("print('Test loss:', score[1])", "Test loss: 0.875", {"accuracy": "0.875"}),
    "formatted as a percentage": ("print('Right: {:.2%}'.format(score[1]))", "Right: 87.50%", {"accuracy": "87.50%"}),
    "times 100": ("print('%s: %.1f%%' % (name, 100 * score[1]))", "acc: 87.5%", {"accuracy": "87.5%"}),
    "rounded, then times 100": ("print('Test acc:', round(score[1], 1) * 100)", "Test acc: 90.0", None),
    "beside the training data's": (
        "own = model.evaluate(x, y, verbose=0)\nprint(f'Train: {own[1]:.2f}, Test: {score[1]:.2f}')",
        "Train: 0.99, Test: 0.88",
        {"accuracy": "0.88"},
    ),
    "among other numbers": ("print(other)\nprint(score[1])", "0.5\n0.875", None),
}


@pytest.mark.parametrize(("code", "output", "expected"), SHOWN.values(), ids=SHOWN)
def test_what_evaluate_returned_is_taken_or_listed(code, output, expected):
    evaluation = "score = model.evaluate(x_test, y_test, verbose=0)"
    printout = read(Cell(BUILD + FIT, WITH_ACCURACY), evaluation, Cell(code, output + "\n"))
    test = printout.fits[0].test
    assert (test and test.figures) == expected
    assert expected or printout.unchecked


def test_keras_3_returns_metrics_in_the_order_of_compile():
    fitted = "Epoch 1/1\n20/20 - 1s - 3ms/step - loss: 0.1000 - mae: 0.2000 - mse: 0.3000\n"
    fit = Cell(f"{BUILD}model.compile('sgd', 'huber', metrics=['mse', 'mae'])\nmodel.fit(x, y)", fitted)
    shown = Cell("model.evaluate(x_test, y_test, verbose=0)", "[0.1, 0.3, 0.2]\n")
    assert read(fit, shown).fits[0].test.figures == {"loss": "0.1", "mse": "0.3", "mae": "0.2"}


def test_the_models_of_a_list_are_told_apart():
    code = f"models = [Sequential([Dense(1)]) for _ in range(2)]\nfor model in models:\n    {FIT}"
    fits = read(Cell(code, FITTED * 2), Cell("models[0].evaluate(x_test, y_test)", EVALUATED)).fits
    assert [(fit.continues, fit.test is not None) for fit in fits] == [(None, True), (None, False)]


def test_an_evaluation_goes_to_its_own_model():
    other = Cell("other = Sequential([Dense(2)])\nother.fit(x, y, epochs=2)", FITTED)
    fits = read(Cell(BUILD + FIT, FITTED), other, Cell(TEST, EVALUATED)).fits
    assert [fit.test is not None for fit in fits] == [True, False]


@pytest.mark.parametrize(
    "fit",
    [
        Cell("model.fit(x, y, callbacks=[EarlyStopping(patience=n, restore_best_weights=True)])", FITTED),
        Cell("model.fit(x, y)", FITTED.replace("/2\n", "/3\n") + "Epoch 3/3\n", failed=True),
    ],
    ids=["restored", "interrupted"],
)
def test_weights_of_another_epoch_are_no_reference(fit):
    assert [item.reason for item in read(BUILD, fit, Cell(TEST, EVALUATED)).unchecked] == [Reason.UNKNOWN_WEIGHTS]


@pytest.mark.parametrize(("batch_size", "taken"), [(32, True), (128, False)])
def test_a_running_mean_is_taken_only_for_the_default_batch_size(batch_size, taken):
    fitted, evaluated = (text.replace(BAR, "━━━━━━━━━━ 1s 3ms/step") for text in (FITTED, EVALUATED))
    printout = read(Cell(BUILD + FIT, fitted), Cell(f"model.evaluate(x_test, y_test, {batch_size})", evaluated))
    assert (printout.fits[0].test is not None) == taken


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("print('Test score:', score[0])", {"loss": "0.2"}),
        ("print(f'Test score: {score:.1f}')", {"loss": "0.2"}),
        ("print('Test score: %.1f' % math.sqrt(score[0]))", None),
        ("print('Test score:', score[1])", None),
        ("print('Test score: %.1f' % (1 - score[0]))", None),
    ],
)
def test_a_printed_score_is_followed_back_to_evaluate(code, expected):
    evaluation = Cell(f"score = model.evaluate(x_test, y_test, verbose=0)\n{code}", "Test score: 0.2\n")
    test = read(Cell(BUILD + FIT, FITTED), evaluation).fits[0].test
    assert (test and test.figures) == expected


@pytest.mark.parametrize(
    ("code", "belongs"),
    [
        ("model.summary()", True),
        ("encoder = Sequential()\nencoder.summary()", False),
        ("model.summary()\nmodel.add(Dense(3))", False),
        ("model.summary()\nmodel.layers[0].trainable = False", False),
    ],
)
def test_a_summary_is_of_the_model_as_it_was_fitted(code, belongs):
    fit = read(BUILD, Cell(code, "Total params: 2\n"), Cell(FIT, FITTED)).fits[0]
    assert (fit.summary is not None) == belongs


def test_only_the_fitted_models_regulariser_is_named():
    code = "other = Sequential([Dense(1, bias_regularizer=l1(0.5))])\n"
    code += f"model = Sequential([Dense(1, kernel_regularizer=l2(0.002))])\n{FIT}"
    remark = "A Dense layer has the kernel_regularizer l2(0.002). Add it with keras.layer."
    assert fit_of(code).arguments.remarks == (remark,)


@pytest.mark.parametrize(
    ("code", "noted"),
    [
        ("model = Sequential([Embedding(9, 3, weights=[vectors])])", True),
        (f"{BUILD}model.layers[0].set_weights([vectors])", True),
        ("model = Sequential([keras.applications.VGG16()])", True),
        ("model = Sequential([keras.applications.VGG16(weights=None)])", False),
    ],
)
def test_given_weights_are_pointed_out(code, noted):
    assert bool(fit_of(f"{code}\n{FIT}").arguments.remarks) == noted


def test_blanks_are_marked_in_the_module():
    write_port(read(Cell("model.fit(x, y, batch_size=len(x), shuffle=mix)", FITTED)), 1, Path("mine.py"))
    for setting in ("loss", "optimizer", "batch_size", "shuffle"):
        assert f"{setting}=...,  # fill in" in Path("mine.py").read_text()


def test_code_that_would_take_for_ever_is_given_up():
    endless = "def f():\n" + "    f()\n" * 30 + "f()\nsize = 9**9**9"
    assert (
        read("size = 1", endless, Cell("model.fit(x, y, size)", FITTED)).fits[0].arguments.settings["batch_size"]
        is None
    )


STATEMENTS = [
    *(BUILD.strip(), COMPILE.strip(), FIT.strip(), TEST, "model.summary()", "model = model.model", "model.add(model)"),
    *("x, *y = model", "x = [model, *x]", "x = 1 / 0", "x = {**x, 1: y}", "x[0] += -x", "return x", "break", "f(*x)"),
    *("if x: x = y", "for x in (1, y): model.fit(x, x, x)", "def f(x=x, *, y): return f(y=x)", "class f(f): pass"),
    *("x = range(-1, 10**17)", "print('%s' % (x,), f'{y}')", "x = f()", "x.append(x)", "x = (-1) ** 0.5", "del x"),
]


@given(st.lists(st.lists(st.sampled_from(STATEMENTS), max_size=8).map("\n".join), min_size=1, max_size=4))
def test_no_code_changes_what_was_printed(cells):
    fits = read(*(Cell(code, FITTED + EVALUATED) for code in cells)).fits
    assert [fit.series for fit in fits] == [{"loss": ["0.4000", "0.3000"]}] * len(cells)


@needs_shared
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("scaler", ["batch_size=10,", "validation_split=0.2,"]),
        ("var_after", ["batch_size=16,", '"adam", lr=0.01)']),
        ("aug", ["batch_size=64,", '"adam", lr=0.01)']),
        ("recompile", ['optimizer("sgd")', 'loss("mse")']),
        ("ignored_lr", ['optimizer("sgd")']),
        ("train_eval", []),
        ("interrupted", []),
    ],
)
def test_notebooks_that_misled(cli, name, settings):
    found = cli("import", SHARED / "cases" / "faults" / f"{name}.ipynb", "--to", "mine.py", "--json").json
    assert [setting for setting in settings if setting not in Path("mine.py").read_text()] == []
    assert "test_" not in Path("mine.references.json").read_text()
    assert len(found["unchecked"]) == len(found["evaluations"])
