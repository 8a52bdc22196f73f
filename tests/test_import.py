import ast
import json
from pathlib import Path

import pytest
from conftest import ROOT, SHARED, needs_shared, write
from hypothesis import given
from hypothesis import strategies as st

from repro import References
from repro.sources.printed import document, parse
from repro.sources.printed.document import Cell
from repro.sources.printed.references import references_of

OLD = "[==============================]"
NEW = "━━━━━━━━━━━━━━━━━━━━"


def read(text, code="", columns=None):
    return parse("log", [Cell(code, text)], columns)


def losses(text, **options):
    return [{row.position: row.figures["loss"] for row in fit.rows} for fit in read(text, **options).fits]


@needs_shared
@pytest.mark.parametrize("expected", sorted(SHARED.glob("logs/**/*.expected.json")), ids=lambda path: path.name)
def test_real_logs(cli, expected):
    found = cli("import", str(expected).removesuffix(".expected.json"), "--json").json
    assert {name: found[name] for name in ("fits", "total_params")} == json.loads(expected.read_text())
    assert not any("Left out" in warning for warning in found["warnings"])


@needs_shared
@pytest.mark.parametrize(
    ("file", "columns"),
    [
        ("hello_world.ipynb", None),
        ("manual_gradient.txt", "step,cost,W"),
        ("linear_regression.ipynb", "cost,W,b"),
        ("fashion_mlp.txt", None),
        ("mnist_cnn.txt", None),
    ],
)
def test_the_sources_give_the_built_in_references(file, columns):
    printout = parse(file, document.read_cells(SHARED / "sources" / file), columns)
    found = [references_of(printout, number) for number in range(1, len(printout.fits) + 1)]
    built_in = References.beside(ROOT / "experiments" / file)
    assert [
        (fit, f.metric, f.epoch, f.text) for fit, references in enumerate(found, 1) for f in references.figures
    ] == [(f.fit, f.metric, f.epoch, f.text) for f in built_in.figures if f.sample is None]
    assert found[0].layers == built_in.layers


FINAL_LINES = {
    "1": f"600/600 {OLD} - 2s{{}}",
    "1, verbose 2": "2s{}",
    "2.1, verbose 2": " - 2s{}",
    "tf 2.0": f"600/600 {OLD} - 2s 33us/sample{{}}",
    "2.15": f"19/19 {OLD} - 2s 3ms/step{{}}",
    "2.15, verbose 2": "19/19 - 2s{} - 2s/epoch - 43ms/step",
    "3": f"\x1b[1m19/19\x1b[0m \x1b[32m{NEW}\x1b[0m\x1b[37m\x1b[0m \x1b[1m0s\x1b[0m 3ms/step{{}}",
    "3, verbose 2": "19/19 - 2s - 3ms/step{}",
}
BEFORE_THE_FINAL_LINE = [
    "",
    " 3/19 [===>....] - ETA: 1s - loss: 9.9999\b\b\b\b\r",
    " 3/19 [===>....] - ETA: 1:02 - loss: 9.9999WARNING:tensorflow:slow (time: 0.1)\n",
    f"19/19 {OLD} - ETA: 0s - loss: 9.9999\nEpoch 1: val_loss improved from inf to 1.5, saving model\n",
    f" 3/19 {NEW} 1s 3ms/step - loss: 9.9999\r",
    "      3/Unknown - 1s 3ms/step - loss: 9.9999\r",
]
values = st.one_of(
    st.floats(0.001, 1e4).map("{:.4f}".format),
    st.floats(-1e-3, 1e-3).map("{:.4e}".format),
    st.sampled_from(["nan", "inf"]),
)


@given(
    st.sampled_from(sorted(FINAL_LINES.values())),
    st.lists(st.lists(st.tuples(values, values, st.sampled_from(BEFORE_THE_FINAL_LINE)), min_size=1), min_size=1),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["", "    "]),
)
def test_any_release_in_any_mess(line, fits, line_end, indent):
    text = "".join(
        f"{indent}Epoch {epoch}/{len(fit)}\n{mess}{indent}{line.format(f' - loss: {loss} - val_loss: {val}')}\n"
        for fit in fits
        for epoch, (loss, val, mess) in enumerate(fit, 1)
    )
    expected = [{"loss": [row[0] for row in fit], "val_loss": [row[1] for row in fit]} for fit in fits]
    assert [fit.series for fit in read(text.replace("\n", line_end)).fits] == expected


PIECES = [
    *("Epoch 1/3", "Epoch 3/3", "Epoch 0", "step 5", f"4/4 {OLD}", f"4/4 {NEW} 0s", "4/1 - 1s", " - 2s", " - loss: "),
    *(" - val_loss: 0.1000", "0.5000", "1e999", "nan", "91%", "...", "Train on 4 samples", "Layer (type)", "│", "7"),
    *("Total params: 1,0", "dense (Dense) (None, 3) 10", "Test loss: ", "cost=", "\n", "\n", "\n", "\r", " ", "\x1b["),
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=60).map("".join))
def test_rubbish_never_crashes_or_invents_a_number(text):
    printout = read(text, columns="step,loss")
    for number, fit in enumerate(printout.fits, 1):
        drawn = "".join(line for line, _ in Cell("", text).lines())
        assert all(value in drawn for series in fit.series.values() for value in series)
        references_of(printout, number)


def epoch(number, loss, planned=9, steps=19, more=""):
    return f"Epoch {number}/{planned}\n{steps}/{steps} {OLD} - 1s 3ms/step - loss: {loss}{more}\n"


def bar(loss, steps=19, more=""):
    return f"{steps}/{steps} {OLD} - 1s 3ms/step - loss: {loss}{more}\n"


def new_bar(loss, time="0s", done=19, more=""):
    return f"{done}/19 {NEW} {time} 3ms/step - loss: {loss}{more}"


VAL = " - val_loss: 0.7000"
A, B, C = "0.1000", "0.2000", "0.3000"
MESSES = {
    "a gap hides a header": (f"{epoch(1, A)}Epoch 2/9\n<<9 more lines>>\n{bar(B)}{epoch(8, C)}", [{1: A, 7: B, 8: C}]),
    "a gap with no marker": (epoch(1, A) + bar(B) + epoch(8, C), [{1: A, 7: B, 8: C}]),
    "a gap before the last line": (f"{epoch(1, A)}...\n{bar(B)}", [{1: A, None: B}]),
    "the start is cut off": (bar(A) + epoch(5, B), [{4: A, 5: B}]),
    "resumed": (epoch(1, A, 1) + epoch(2, B, 3) + epoch(3, C, 3), [{1: A}, {2: B, 3: C}]),
    "interrupted, then evaluated": (f"{epoch(1, A)}Epoch 2/9\n3/19 [=>.] - ETA: 1s - loss: {B}\n{bar(C, 5)}", [{1: A}]),
    "evaluated on the training data": (epoch(1, A, 1) + bar(B), [{1: A}]),
    "a callback evaluates first": ("".join(f"Epoch {n}/2\n{bar(C, 5)}{bar(A)}" for n in (1, 2)), [{1: A, 2: A}]),
    "one epoch with no header": (epoch(1, A, 1, more=VAL) + bar(B, more=VAL), [{1: A}, {1: B}]),
    "a final line glued to progress": (f"Epoch 1/1\n3/19 [=>.] - ETA: 1s - loss: {B}{bar(A)}", [{1: A}]),
    "backspaces were lost": (
        f"Epoch 1/1\n19/19 {OLD} - ETA: 1s - loss: {C} - ETA: 0s - loss: 0.2 - 2s 3ms/step - loss: {A}{VAL}\n",
        [{1: A}],
    ),
    "progress is left at the end": (epoch(1, A, more=f"{VAL} - ETA: 0s - loss: {B}"), [{1: A}]),
    "a progress value is left at the end": (epoch(1, A, more=f"{VAL} - loss: {B}"), [{1: A}]),
    "a time stamp glued to a value": (epoch(1, A, more="2024-01-02 10:00:00.1: I tensorflow"), [{1: A}]),
    "a message after the bar": (f"Epoch 1/1\n19/19 {OLD}WARNING: x\n - 1s 3ms/step - loss: {A}\n", [{1: A}]),
    "pasted as one line": ((epoch(1, A) + epoch(2, B)).replace("\n", " "), [{1: A, 2: B}]),
    "time stamps in front": ("".join(f"10:00:01Z {line}\n" for line in epoch(1, A).splitlines()), [{1: A}]),
    "a stray header in validation": (
        f"{epoch(1, A, more=VAL)}Epoch 2/9\n18/19 [=>.] - ETA: 0s - loss: {C}{epoch(1, C, steps=5)}{bar(B, more=VAL)}",
        [{1: A, 2: B}],
    ),
    "Keras 3 redraws a full bar": (f"Epoch 1/1\n{new_bar(B)}\b\b\r{new_bar(A, '2s')}\n", [{1: A}]),
    "Keras 3 in a pipe": (f"Epoch 1/1\n{new_bar(C, done=1)}\n{new_bar(B)}\n{new_bar(A)}\n", [{1: A}]),
    "Keras 3 with a checkpoint": (f"Epoch 1/1\n{new_bar(B)}\nEpoch 1: saving model\n{new_bar(A)}\n", [{1: A}]),
    "Keras 3 evaluates on the training data": (f"Epoch 1/1\n{new_bar(A)}\n{new_bar(B)}\n", [{1: A}]),
    "Keras 3 interrupted in validation": (f"Epoch 1/9\n{new_bar(A, more=VAL)}\nEpoch 2/9\n{new_bar(B)}", [{1: A}]),
    "a callback prints pairs": (
        "".join(f"{epoch(n, A)}Epoch {n}: lr = 0.1\n" for n in (1, 2, 3)),
        [{1: A, 2: A, 3: A}],
    ),
}


@pytest.mark.parametrize(("text", "expected"), MESSES.values(), ids=MESSES)
def test_kinds_of_mess(text, expected):
    assert losses(text) == expected


def test_the_code_tells_a_headerless_fit_from_an_evaluation():
    assert losses(bar(A) + bar(B, 5), code="model.fit(x, y)\nmodel.evaluate(a, b)") == [{1: A}]
    assert losses(bar(B, 5), code="model.fit(x, y, verbose=0)\nmodel.evaluate(a, b)") == []


@pytest.mark.parametrize("end", ["0.84", "4.0946e-0", "4.0946e", "0,8448"])
def test_a_number_that_is_cut_short_is_left_out_aloud(end):
    printout = read(epoch(1, A, more=f" - val_loss: {end}"))
    assert printout.fits[0].series == {"loss": [A]}
    assert "cut short" in printout.warnings[0]


@pytest.mark.parametrize(
    ("end", "expected"), [("0.07190103 - mae:", "0.0719"), ("0.071912", "0.0719"), ("9.0580e-0412", "9.0580e-04")]
)
def test_the_end_of_a_longer_line_adds_no_digits(end, expected):
    assert read(epoch(1, A, more=f" - val_loss: {end}")).fits[0].series == {"loss": [A], "val_loss": [expected]}


LOOPS = {
    "Epoch: 0001 cost= 1.5\nEpoch: 0002 cost= 0.5\nAccuracy: 0.9\n": {"cost": ["1.5", "0.5"]},
    "Step 100, Batch Loss= 1.5, time: 3.2s\nStep 200, Batch Loss= 1e-3, time: 3s\n": {"Batch Loss": ["1.5", "1e-3"]},
    "Epoch [1/3], W = [1.5]\nEpoch [2/3], W = [-2.]\nEpoch [3/3], W = [3]\n": {"W": ["1.5", "-2.", "3"]},
    "step 0 loss: tf.Tensor(1.5, shape=(), dtype=float32)\nstep 9 loss: 0.5\n": {"loss": ["1.5", "0.5"]},
    "Epoch 1/2\nloss: 1.5\nacc: 50%\nEpoch 2/2\nloss: 0.5\nacc: 75%\n": {"loss": ["1.5", "0.5"], "acc": ["50%", "75%"]},
    "rate = 0.1\nloss: 5\nloss: 4\nloss: 3\nloss: 2\nloss: 1\n": {"loss": ["5", "4", "3", "2", "1"]},
    "epoch 1 batch 1 loss: 9\nepoch 1 batch 2 loss: 8\nepoch 1 loss: 2\nepoch 2 loss: 1\n": {"loss": ["2", "1"]},
}


@pytest.mark.parametrize(("text", "expected"), LOOPS.items())
def test_hand_written_loops(text, expected):
    assert [fit.series for fit in read(text).fits] == [expected]


def test_the_code_and_prose_of_a_page_are_no_loop():
    page = """
    ## Step 1: set rate = 0.1
    ## Step 2: set rate = 0.2
    model.fit(x, y, epochs=5, batch_size=32)
    model.fit(x, y, epochs=10, batch_size=64)
              epochs=20, batch_size=128,
    """
    assert read(page).fits == []


def test_printed_names_become_ours():
    text = "epoch 0, Train Loss: 1.5, Test Acc: 91.25%, lr: 0.1\nepoch 1, Train Loss: 0.5, Test Acc: 92.50%, lr: 0.1\n"
    figures = references_of(read(text), 1).figures
    assert [(f.metric, f.epoch, f.text) for f in figures[:2]] == [("loss", 1, "1.5"), ("val_accuracy", 1, "0.9125")]
    assert len(figures) == 4


def test_bare_columns_ask_for_names(cli):
    write("loop.txt", "0 1.5 [ 1.]\n20 0.5 [ 2.]\n40 0.25 [ 3.]\n")
    for columns in ([], ["--columns", "step,cost"]):
        refused = cli("import", "loop.txt", *columns)
        assert refused.status == 2 and "--columns" in refused.err
    found = cli("import", "loop.txt", "--columns", "step,cost,W", "--json").json
    assert (found["fits"], found["epochs"]) == (
        [{"cost": ["1.5", "0.5", "0.25"], "W": ["1.", "2.", "3."]}],
        [[0, 20, 40]],
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_files_as_people_save_them(cli, encoding, line_end):
    Path("log.txt").write_bytes(f"Café run\n{epoch(1, A)}{epoch(2, B)}".replace("\n", line_end).encode(encoding))
    assert cli("import", "log.txt", "--json").json["fits"] == [{"loss": [A, B]}]


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "no training output"), ('{"cells": [', "damaged notebook"), ('{"cells": ' + "[" * 10**5, "damaged notebook")],
    ids=["empty", "cut short", "nested"],
)
def test_unusable_files(cli, content, message):
    refused = cli("import", write("book.ipynb", content))
    assert refused.status == 2 and message in refused.err


def test_size_limit(cli):
    with Path("huge.log").open("wb") as file:
        file.truncate(document.MAX_BYTES + 1)
    assert "over the limit" in cli("import", "huge.log").err


def notebook(code, output):
    cell = {
        "cell_type": "code",
        "source": code,
        "outputs": [{"output_type": "stream", "name": "stdout", "text": output}],
    }
    return json.dumps({"cells": [cell]})


def test_the_module_is_filled_in_and_nothing_is_run_or_overwritten(cli):
    code = """open("ran", "w")
size = 64
model.compile(keras.optimizers.SGD(0.5, momentum=0.9), loss=losses.BinaryCrossentropy(from_logits=True))
model.fit(x, y, batch_size=size, validation_split=0.2)"""
    write("a.ipynb", notebook(code, epoch(1, A) + epoch(2, B)))
    assert "repro run 'my port.py'" in cli("import", "a.ipynb", "--to", "my port.py").out
    module = Path("my port.py").read_text()
    for line in ('"sgd", lr=0.5, momentum=0.9', "from_logits=True", "batch_size=64", "split=0.2", "epochs=2"):
        assert line in module
    assert not Path("ran").exists()
    assert "my port.py:" in cli("run", "my port.py").out  # it points at the first line to fill in

    write("my port.py", "mine")
    assert cli("import", "a.ipynb", "--to", "my port.py").status == 2
    assert Path("my port.py").read_text() == "mine"


def test_text_from_the_file_cannot_become_code(cli):
    name = write('"""+evil()+""".txt', epoch(1, A, more=' - a"""+evil(): 0.1000'))
    assert cli("import", name, "--to", "mine.py").status == 0
    assert "evil" not in {
        node.id for node in ast.walk(ast.parse(Path("mine.py").read_text())) if isinstance(node, ast.Name)
    }


def test_several_fits_need_a_choice(cli):
    write("log.txt", epoch(1, A) + epoch(1, B))
    for choice in ([], ["--fit", 3], ["--fit", 0]):
        assert "from 1 to 2" in cli("import", "log.txt", "--to", "mine.py", *choice).err


def imported(text, code=""):
    return references_of(read(text, code), 1)


def held_out(references):
    return {figure.metric: figure.text for figure in references.figures if figure.epoch is None}


TRAINED = epoch(1, B, 2, 469, VAL) + epoch(2, A, 2, 469, VAL)
AFTER_A_FIT = {
    "fewer steps than any batch size explains": (bar(C, 313), {"test_loss": C}),
    "as many steps as the fit": (bar(C, 469), {}),
    "the training data in batches of 32": (bar(C, 1875), {}),
    "the training data, which the fit took in batches of 8": (bar(C, 118), {}),
    "the last validation again": (bar("0.7000", 469), {"test_loss": "0.7000"}),
    "two evaluations": (bar(C, 313) + bar(B, 312), {}),
    "other metrics than the fit's": (bar(C, 313, " - mae: 0.5000"), {}),
    "a checkpoint may have been loaded": (f"Epoch 2: saving model to best.h5\n{bar(C, 313)}", {}),
    "labelled as a test": ("Test loss: 0.3\nTest accuracy: 91.5%\n", {"test_loss": "0.3", "test_accuracy": "0.915"}),
    "a unit follows": ("Test Score: 58.2 RMSE\n", {}),
    "an error in any units": ("Test RMSE: 58.2\n", {}),
    "a score": ("Test score: 0.3\n", {}),
    "a percentage without its sign": ("Test accuracy: 91.5\n", {}),
    "of three models": ("Test accuracy: 0.9\nTest accuracy: 0.8\nTest accuracy: 0.7\n", {}),
}


@pytest.mark.parametrize(("text", "expected"), AFTER_A_FIT.values(), ids=AFTER_A_FIT)
def test_a_log_without_code_gives_only_sure_evaluations(text, expected):
    printout = read(TRAINED + text)
    assert len(printout.fits) == 1
    assert held_out(references_of(printout, 1)) == expected
    assert bool(printout.unchecked) == (not expected)


def test_what_is_left_out_is_listed(cli):
    write("log.txt", TRAINED + bar(C, 469))
    reason = "it may evaluate the training data"
    assert cli("import", "log.txt", "--json").json["unchecked"] == [
        {"printed": f"loss {C}", "reason": reason, "fit": 1}
    ]
    assert f"loss {C} (fit 1): {reason}." in cli("import", "log.txt", "--to", "mine.py").words


@pytest.mark.parametrize("name", ["loss", "Accuracy", "MSE"])
def test_three_prints_are_no_fit(name):
    assert read(f"{name}: 0.9\n{name}: 0.8\n{name}: 0.7\n").fits == []


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("loss: 0.5, score: 0.9", {"loss": "0.5", "score": "0.9"}),
        ("val_acc: 0.5, test_acc: 0.9", {"val_accuracy": "0.5"}),
        ("loss: 0.5, avg loss: 0.6, acc: 0.9", {"accuracy": "0.9"}),
        ("loss: 0.5, acc: 91.5", {"loss": "0.5"}),
        ("train loss: 0.5 acc: 0.9, val loss: 0.6 acc: 0.8", {"loss": "0.5", "val_loss": "0.6"}),
    ],
)
def test_no_printed_name_overwrites_another(line, expected):
    figures = imported(f"epoch 1 {line}\nepoch 2 {line}\n").figures
    assert {figure.metric: figure.text for figure in figures} == expected


ARRAYS = "model.fit(x, y, epochs=9)"
UNSAID = f"Epoch 1/9\n354/354 {OLD} - 0s 45us/step - loss: {A}\n"
COUNTS = {
    "nothing says which": (UNSAID, "", None, None),
    "announced samples": (f"Train on 354 samples, validate on 9 samples\n{UNSAID}", "", None, 354),
    "stand-alone Keras on arrays": (f"Using TensorFlow backend.\n{UNSAID}", ARRAYS, None, 354),
    "steps_per_epoch": (f"Using TensorFlow backend.\n{UNSAID}", "model.fit(g, steps_per_epoch=354)", 354, None),
    "a recent release": (f"TensorFlow version: 2.9.1\n{UNSAID}", "", 354, None),
    "a bar that starts at 1": (UNSAID.replace("\n", f"\n1/354 [...] - ETA: 1s - loss: {B}\r", 1), "", 354, None),
    "Keras 3": (f"Epoch 1/9\n{new_bar(A)}\n", "", 19, None),
    "the data ran out": (f"Epoch 1/9\n{new_bar(A, done=7, more=VAL)}\n", "", None, None),
}


@pytest.mark.parametrize(("text", "code", "steps", "samples"), COUNTS.values(), ids=COUNTS)
def test_steps_and_samples_are_set_only_where_sure(text, code, steps, samples):
    references = imported(text, code)
    assert (references.steps_per_epoch, references.train_samples) == (steps, samples)


@pytest.mark.parametrize(
    ("text", "code", "release"),
    [
        (f"Keras version: 3.16.0\nEpoch 1/9\n{new_bar(A)}", "", "3.16.0"),
        (f"2.0.0\nTrain for 19 steps\n{epoch(1, A)}", "", "tf-2.0.0"),
        (f"2.12.0\n{'a long warning ' * 20}\n{epoch(1, A)}", "print(tf.__version__)", "tf-2.12.0"),
        (f"2.2.2\n{epoch(1, A)}", "print(pd.__version__)", "2.4"),
        (f"Found existing installation: tensorflow 2.15.0\n{epoch(1, A)}", "", "2.4"),
        (f"Using TensorFlow backend.\nTensorFlow 2.2.0\n{epoch(1, A)}", "", "2.1"),
        (f"Epoch 1/9\n19/19 - 2s - loss: {A} - 2s/epoch - 43ms/step", "", "2.4"),
    ],
)
def test_the_release(text, code, release):
    assert read(text, code).keras == release


@pytest.mark.parametrize("line", ["**Total params:** 1,204", "**Total params**: 1,204", "Total params: **1,204**"])
def test_a_bold_total(line):
    assert [summary.count("total") for summary in read(line).summaries] == [1204]


def test_a_fit_that_only_may_be_continued_gets_no_module(cli):
    refused = cli("import", write("log.txt", TRAINED + epoch(1, "0.0900", 4, 469, VAL)), "--fit", 2, "--to", "mine.py")
    assert refused.status == 2 and "Fit 2 may start from weights" in " ".join(refused.err.split())
    assert not list(Path().glob("mine.*"))
