"""Recordings from real Keras. Each process costs an import of TensorFlow, so one notebook serves many tests."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import nullcontext
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from repro.errors import ReproError
from repro.files import read_json, write_json
from repro.sources.recording import process
from repro.sources.recording.format import Recording
from repro.sources.recording.in_keras import probes
from repro.sources.recording.in_keras.runner import Runner
from repro.sources.recording.launch import record_source
from repro.sources.recording.source import read_source

needs_keras = pytest.mark.skipif(not find_spec("tensorflow"), reason="needs the keras extra")
OLD_PYTHONS = [path for path in os.environ.get("REPRO_TEST_KERAS_PYTHONS", "").split(os.pathsep) if path]

LOG = "Epoch 1/2\n5/5 - 0s - 9ms/step - loss: 0.9000\nEpoch 2/2\n5/5 - 0s - 2ms/step - loss: 0.7000\n"
OLD_LOG = (
    "Using TensorFlow backend.\nEpoch 1/1\n"
    "40/40 [==============================] - 0s 1ms/step - loss: 0.9000 - acc: 0.5000\n"
)


def notebook(path, *cells):
    """A cell is its code, or its code and its output."""
    written = []
    for count, cell in enumerate(cells, 1):
        code, output = cell if isinstance(cell, tuple) else (cell, "")
        outputs = [{"output_type": "stream", "name": "stdout", "text": output}] if output else []
        source = textwrap.dedent(code).strip()
        written.append({"cell_type": "code", "source": source, "outputs": outputs, "execution_count": count})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"cells": written}))
    return path


def record(source, fit=None, count=None, python=None, time_limit=300):
    return record_source(source, fit=fit, count=count, python=python, time_limit=time_limit, progress=lambda text: None)


def start_of(fit):
    return [probes.probe_weight(index, weight.shape, *weight.probe) for index, weight in enumerate(fit.weights)]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


# A model small enough to work out by hand, in words that every release takes.
BY_HAND = """
    x = np.random.RandomState(0).normal(size=(50, 3)).astype("float32")
    y = x.sum(1, keepdims=True)
    model = keras.models.Sequential([
        keras.layers.Dense(4, activation="tanh", input_shape=(3,), kernel_regularizer=keras.regularizers.l2(0.01)),
        keras.layers.Dropout(0.5),
        keras.layers.GaussianNoise(0.2),
        keras.layers.Dense(1),
    ])
    model.compile(keras.optimizers.SGD(0.1), "mse")
"""


def assert_is_as_by_hand(fit):
    import torch

    weights = [torch.tensor(values, requires_grad=True) for values in start_of(fit)]
    (x,), (y,) = ([torch.tensor(a.values) for a in part.values()] for part in (fit.steps.inputs, fit.steps.targets))
    for step, rows in enumerate(torch.arange(len(x)).chunk(probes.STEPS)):
        hidden = torch.tanh(x[rows] @ weights[0] + weights[1])
        noisy = hidden + 0.2 * probes.NORMAL_DRAW
        penalty = 0.01 * weights[0].square().sum()
        loss = (noisy @ weights[2] + weights[3] - y[rows]).square().mean() + penalty
        gradients = torch.autograd.grad(loss, weights)
        assert fit.steps.losses[step] == pytest.approx(loss.item(), rel=1e-5)
        if step == 0:
            assert fit.steps.penalty == pytest.approx(penalty.item(), rel=1e-5)
            noise = fit.steps.taps[3]
            assert noise.in_training.values == pytest.approx(probes.order_statistics(noisy.detach().numpy()), abs=1e-6)
            assert noise.in_evaluation.values == pytest.approx(
                probes.order_statistics(hidden.detach().numpy()), abs=1e-6
            )
            for weight, gradient in zip(fit.weights, gradients, strict=True):
                assert weight.gradient.values == pytest.approx(gradient.numpy().ravel(), abs=1e-5)
        weights = [weight - 0.1 * gradient for weight, gradient in zip(weights, gradients, strict=True)]
    for weight, start, end in zip(fit.weights, start_of(fit), weights, strict=True):
        assert weight.change.values == pytest.approx((end.detach().numpy() - start).ravel(), abs=1e-5)
    assert [(tap.layer, tap.sources) for tap in fit.steps.taps] == [(0, [-1]), (0, [0]), (1, [1]), (2, [2]), (3, [3])]
    assert [weight.initial.initializer for weight in fit.weights] == ["glorot_uniform", "zeros"] * 2
    start, gradients = probes.optimizer_problem()
    assert fit.optimizer.path.values[-1] == pytest.approx(start - 0.1 * gradients.sum(0), rel=1e-5)


@pytest.fixture(scope="module")
def untidy(tmp_path_factory):
    """The recording of a notebook that does many things, and its project's files before and after."""
    project = tmp_path_factory.mktemp("project")
    (project / "data").mkdir()
    (project / "data" / "rows.csv").write_text("1,2\n")
    (project / "above.txt").write_text("mine")
    small = "keras.Sequential([keras.layers.Dense(1)])"
    source = notebook(
        project / "notebooks" / "untidy.ipynb",
        "%matplotlib inline\n!rm -rf ../data\nimport numpy as np, not_installed, os, shutil, pathlib\n"
        "import keras, tensorflow as tf\nfrom tensorflow.keras.datasets import mnist",
        f"""
        assert open("../data/rows.csv").read() == "1,2\\n"
        open("../data/rows.csv", "a").write("3,4")
        pathlib.Path(os.pardir, "abo" + "ve.txt").write_text("theirs")
        shutil.rmtree("../data")
        os.remove("untidy.ipynb")
        open({str(project / "absolute.txt")!r}, "w")
        name = input()
        display(mnist.load_data()[1][0].shape)
        """,
        BY_HAND + "    before = model.get_weights()",
        (
            """
            %%time
            best = keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True)
            stop = keras.callbacks.EarlyStopping(patience=3)
            callbacks = [best, stop, keras.callbacks.CSVLogger("log.csv")]
            history = model.fit(x, y, epochs=2, batch_size=8, validation_split=0.2, callbacks=callbacks)
            """,
            LOG,
        ),
        """
        assert history.history["loss"] == [0.9, 0.7]
        assert all((weight.numpy() == old).all() for weight, old in zip(model.weights, before))
        assert model.layers[1].rate == 0.5 and model.optimizer.iterations == 0
        model.load_weights("best.keras")
        """,
        (
            """
            model.layers[0].trainable = False
            model.compile("adam", "mse")
            data = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(50).batch(10)
            model.fit(data, epochs=3)
            """,
            LOG,
        ),
        (
            """
            class Block(keras.layers.Layer):
                def build(self, shape):
                    self.dense, self.norm = keras.layers.Dense(3), keras.layers.BatchNormalization()
                def call(self, x, training=False):
                    return self.norm(self.dense(x), training=training)

            tokens, numbers = keras.Input((2,), name="tokens"), keras.Input((3,), name="numbers")
            read = keras.layers.LSTM(3, dropout=0.5, recurrent_dropout=0.5)(keras.layers.Embedding(5, 2)(tokens))
            both = keras.Model([tokens, numbers], keras.layers.Dense(2)(Block()(numbers) + read))
            both.compile("rmsprop", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
            given = {"numbers": x, "tokens": np.arange(100).reshape(50, 2) % 5}
            both.fit(given, np.arange(50) == 7, batch_size=10, epochs=2, class_weight={0: 1, 1: 9})
            """,
            LOG,
        ),
        "half = x.copy()\nview = half[:40]\nhalf[:, 0] = not_installed.scale(half)",
        (f"other = {small}\nother.compile('sgd', 'mse')\nother.fit(view, y[:40], epochs=2)", LOG),
        (f"guess = model.predict(x)\nm = {small}\nm.compile('sgd', 'mse')\nm.fit(x, guess + 1, epochs=2)", LOG),
        (f"m = {small}\nm.compile('sgd', 'mse')\nm.fit(np.array(['a', 'b']), y[:2], epochs=2)", LOG),
        (
            f"""
            def batches():
                while True:
                    yield x[:10], y[:10]
            scores = []
            for rate in (0.1, 0.2):
                m = {small}
                m.compile(keras.optimizers.SGD(rate), "mse")
                m.fit(batches(), steps_per_epoch=5, epochs=2)
                print(not_installed.chart(m))
                scores.append(m.evaluate(x, y, verbose=0))
            """,
            LOG + LOG,
        ),
    )
    before = contents(project)
    return record(source), before, contents(project)


@needs_keras
class TestAnUntidyNotebook:
    def test_the_steps_are_those_worked_out_by_hand(self, untidy):
        assert_is_as_by_hand(untidy[0].fits[0])

    def test_the_files_stay_unchanged(self, untidy):
        _, before, after = untidy
        assert after == before

    def test_only_the_statements_that_cannot_run_fail(self, untidy):
        failures = [text.split(":")[0] for text in untidy[0].skipped if text.startswith("cell")]
        assert failures == [
            "cell 1 failed with ModuleNotFoundError",
            "cell 2 failed with PermissionError",
            "cell 2 failed with EOFError",
        ]

    def test_settings_and_splits(self, untidy):
        fit = untidy[0].fits[0]
        assert (fit.place, fit.epochs, fit.batch_size, fit.steps_per_epoch, fit.shuffles) == ("cell 4", 2, 8, 5, True)
        assert (fit.train.rows, fit.validation.rows, fit.validation.rows_in_training) == (40, 10, 0)
        x = np.random.RandomState(0).normal(size=(50, 3))
        assert fit.train.moments["inputs"][0].values[:3] == pytest.approx(x[:40].mean(0), abs=1e-6)
        assert [callback.kind for callback in fit.callbacks] == ["ModelCheckpoint", "EarlyStopping"]
        assert fit.callbacks[1].config["patience"] == 3
        assert fit.reloads_checkpoint
        assert fit.optimizer.given == {"learning_rate": 0.1}

    def test_a_continued_fit_on_a_data_set(self, untidy):
        fit = untidy[0].fits[1]
        assert (fit.continues, fit.keeps_optimizer, fit.shuffles, fit.train.rows) == (0, False, True, 50)
        assert [weight.trainable for weight in fit.weights] == [False, False, True, True]
        assert all(weight.initial is None for weight in fit.weights)
        assert untidy[0].doubts == ["The code in cell 6 makes 3 epochs, and its log shows 2."]

    def test_a_model_with_branches_and_blocks(self, untidy):
        fit = untidy[0].fits[2]
        assert list(fit.steps.inputs) == ["tokens", "numbers"]
        kinds = [fit.layers[tap.layer].kind for tap in fit.steps.taps]
        sources = [[kinds[source] if source >= 0 else source for source in tap.sources] for tap in fit.steps.taps]
        assert sources[kinds.index("Embedding")] == [-1]
        assert sources[kinds.index("Dense")] == [-2]
        assert sources[-1] == ["BatchNormalization", "LSTM"]
        (labels,) = fit.steps.targets.values()
        assert set(labels.values[:10]) == {0, 1}  # though one row in 50 has the second class
        moving_mean = next(weight for weight in fit.weights if weight.name == "moving_mean")
        assert not moving_mean.trainable
        assert moving_mean.change.values.all()

    def test_fits_that_cannot_be_trusted_are_refused_with_their_cause(self, untidy):
        half_prepared, predicted, text = untidy[0].left_out
        assert "fit 4" in half_prepared
        assert "cell 1, which failed with ModuleNotFoundError" in half_prepared
        assert "cell 10, which uses the predictions" in predicted
        assert "its data is text" in text

    def test_fits_in_a_loop_are_paired_with_their_logs(self, untidy):
        fits = untidy[0].fits[3:]
        assert [(fit.printed, fit.optimizer.config["learning_rate"]) for fit in fits] == [(7, 0.1), (8, 0.2)]
        assert [(fit.train.rows, fit.shuffles, fit.batch_size) for fit in fits] == [(None, None, 10)] * 2

    def test_it_survives_its_file(self, untidy, tmp_path):
        write_json(tmp_path / "a.json", untidy[0])
        assert read_json(tmp_path / "a.json", Recording, "") == untidy[0]


@needs_keras
def test_a_notebook_for_keras_1_runs_as_it_did(tmp_path):
    source = notebook(
        tmp_path / "old.ipynb",
        """
        import numpy as np
        from keras.models import Sequential
        from keras.layers.core import Dense, Reshape
        from keras.layers import Convolution2D, GRU
        from keras.optimizers import SGD
        from keras.utils import np_utils
        x = np.ones((40, 4, 4, 1), dtype=np.float)
        y = np_utils.to_categorical(np.arange(40) % 3)
        print "shape", x.shape
        model = Sequential([
            Convolution2D(2, 3, 3, border_mode="same", input_shape=(4, 4, 1)),
            Reshape((4, 8)),
            GRU(2),
            Dense(output_dim=3, init="he_normal", activation="sigmoid"),
        ])
        model.compile("adadelta", "categorical_crossentropy", metrics=["accuracy"])
        model.fit(x, y, nb_epoch=4, verbose=0)
        """,
        ("model.compile(SGD(lr=0.5, decay=0.1), 'mse')\nmodel.fit_generator(iter([(x, y)] * 9), 2)", OLD_LOG),
        "open('/', 'w')  # never reached",
    )
    recording = record(source)
    silent, printed = recording.fits
    assert (recording.behaves_as, recording.skipped) == ("2.1", [])
    assert (silent.printed, silent.epochs, printed.printed, printed.continues) == (None, 4, 1, 0)
    assert (silent.optimizer.config["learning_rate"], silent.optimizer.given) == (1.0, {})
    assert printed.optimizer.rates[1] == (1, pytest.approx(0.5 / 1.1))
    assert silent.layers[0].name == "conv2d_1"
    convolution, _, recurrent, _ = (layer.config for layer in silent.layers)
    assert (convolution["kernel_size"], convolution["strides"], convolution["padding"]) == ([3, 3], [1, 1], "same")
    assert (recurrent["recurrent_activation"], recurrent["reset_after"]) == ("hard_sigmoid", False)
    # All rows are alike, and each is given the sigmoids' share of its class, not a softmax of their logits.
    sigmoids = np.unique(silent.steps.taps[-1].in_training.values.round(6))
    counts = np.sort(next(iter(silent.steps.targets.values())).values[:16].sum(0))
    assert counts.tolist() == [5, 5, 6]
    losses = -np.log(sigmoids / sigmoids.sum())
    assert any(silent.steps.losses[0] == pytest.approx((5 * losses.sum() + one) / 16, rel=1e-5) for one in losses)


@needs_keras
def test_the_schedule_decay_of_an_old_nadam_is_no_decay_of_its_rate(tmp_path):
    code = """
        import numpy as np
        import keras
        from keras.utils import np_utils
        model = keras.Sequential([keras.layers.Dense(1, input_shape=(2,))])
        model.compile(keras.optimizers.Nadam(schedule_decay=0.1), "mse")
        model.fit(np.ones((8, 2)), np.ones(8), verbose=0)
        """
    (fit,) = record(notebook(tmp_path / "old.ipynb", code)).fits
    assert fit.optimizer.config["schedule_decay"] == pytest.approx(0.1)
    assert fit.optimizer.rates == []


@pytest.mark.parametrize(
    ("code", "output", "named", "followed"),
    [
        ("", OLD_LOG, None, "2.1"),
        ("", OLD_LOG, "2.3", "2.3"),
        ("", OLD_LOG, "2.15", "2.1"),
        ("", OLD_LOG, "3", "2.1"),
        ("", f"Keras version: 2.2.4\n{OLD_LOG}", "2.3", "2.2.4"),
        ("", OLD_LOG.removeprefix("Using TensorFlow backend."), "tf-2.8", "tf-2.8"),
        ("", LOG, "2.15", "3"),
        ("tf.random.set_seed(1)", OLD_LOG, None, "2.3"),
        ("tf.random.set_seed(1)", OLD_LOG, "2.1", "2.3"),
        ("# tf.random.set_seed(1)", OLD_LOG, None, "2.1"),
        ("", "", "2.2", "2.2"),
        ("from keras.utils import np_utils", "", "2.3", "2.3"),
        ("from keras.utils import np_utils", "", "3", "2.1"),
        ("from keras import layers, ops", "", "2.15", "3"),
    ],
)
def test_the_ports_release_is_followed_unless_the_source_rules_it_out(code, output, named, followed, tmp_path):
    source = notebook(tmp_path / "a.ipynb", (f"{code}\nmodel.fit(x, y)", output))
    assert read_source(source, named).written_for == followed


def why_a_fit_on_x_is_refused(cell, folder, monkeypatch):
    """Runs the cells without Keras. The cause is None if the last one is reached with `x` whole."""
    for name in ("argv", "path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    for name in ("display", "get_ipython"):
        monkeypatch.setattr(f"builtins.{name}", None, raising=False)
    monkeypatch.chdir(folder)
    start = "import numpy as np\nx = np.ones((4, 2))\n"
    start += "model = type('Model', (), {'compile': 0, 'layers': [], 'fit': len})()"
    cells = [start, "import absent, absent as sns, absent as d2l\nfrom absent import scale", cell, "model.fit(x)"]
    job = SimpleNamespace(cells=cells, is_script=False, mirror=str(folder), logs=[])
    causes = []
    runner = Runner(job, folder / "a.ipynb", SimpleNamespace(send=lambda *_, **__: None), lambda: None)
    runner.run(lambda cause, is_one_fit: causes.append(cause) if runner.cell == 3 else None)
    return causes[0] if causes else None


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("scale(x)", "cell 2, which failed with ModuleNotFoundError"),
        ("absent.add_noise(rows=x[:, 0])", "cell 2"),
        ("never_defined(x)", "cell 3, which failed with NameError"),
        ("np.removed(x)", "cell 3, which failed with AttributeError"),
        ("_ = scale(x)", "cell 2"),
        ("for part in (x,):\n    scale(part)", "cell 2"),
        ("[scale(row) for row in x]", "cell 2"),
        ("scaler = absent.Scaler()\nscaler.transform(x)", "cell 2"),
        ("absent.scale_and_plot(x)", "cell 2"),
        ("np.nan_to_num(x, copy=False, nan=absent.FILL)", "cell 2"),
        ("def prepare(rows):\n    from absent import center\n    center(rows)\nprepare(x)", "cell 3"),
        ("center(x)\nthis is no Python at all", "cell 3, which failed with SyntaxError"),
    ],
)
def test_a_failed_call_for_no_result_spoils_its_arguments(cell, cause, tmp_path, monkeypatch):
    assert cause in why_a_fit_on_x_is_refused(cell, tmp_path, monkeypatch)


@pytest.mark.parametrize(
    "cell",
    [
        "sns.heatmap(x)\nsns.countplot(x)\nplt.plot(x)\nplot_model(model)\nd2l.show_images(x)\ndisplay(x, absent)",
        "plotImages(x)\nabsent.layered_view(model)\nProfileReport(x)\nabsent.save_rows(x)",
        "scaled = scale(x)\nscale(x.copy())",
        "np.unique(x, absent)\nlen(x, absent)",
        "other = absent.Forest()\nother.fit(x)\nother.predict(x)",
        "def look(rows):\n    sns.heatmap(rows)\n    absent.close()\nlook(x)",
        "print(x)\nplt.plot(x)\nthis is no Python at all",
    ],
)
def test_a_failed_display_spoils_nothing(cell, tmp_path, monkeypatch):
    assert why_a_fit_on_x_is_refused(cell, tmp_path, monkeypatch) is None


@pytest.mark.slow
@pytest.mark.parametrize("python", OLD_PYTHONS)
def test_an_old_environment_records_the_same(python, tmp_path):
    source = tmp_path / "script.py"
    fit = "    open('new.txt', 'w')\n    model.fit(x, y, batch_size=8)\n    model.fit(x, y)\n"
    source.write_text("import keras\nimport numpy as np\n" + textwrap.dedent(BY_HAND + fit))
    recording = record(source, fit=2, count=1, python=python)
    first, second = recording.fits
    assert_is_as_by_hand(first)
    assert (second.continues, second.keeps_optimizer, recording.skipped) == (0, True, [])
    assert list(tmp_path.iterdir()) == [source]


def test_without_keras_one_line_says_what_to_install(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    (tmp_path / "a.py").write_text("import keras")
    with pytest.raises(ReproError, match=r"^[^\n]*pip install .\.\[keras\][^\n]*$"):
        record(tmp_path / "a.py", python="bare/bin/python")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("a.log", {}, "has no code"),
        ("a.py", {"python": "nowhere/python"}, "Cannot start"),
        ("a.ipynb", {"fit": 2}, "from 1 to 1"),
    ],
)
def test_bad_requests(tmp_path, name, arguments, message):
    (tmp_path / "a.log").write_text(LOG)
    (tmp_path / "a.py").write_text("")
    notebook(tmp_path / "a.ipynb", ("model.fit(x, y, epochs=2)", LOG))
    with pytest.raises(ReproError, match=message):
        record(tmp_path / name, **arguments)


@pytest.mark.parametrize("interrupts", [False, True])
def test_the_time_limit_and_ctrl_c_end_all_children(tmp_path, monkeypatch, interrupts):
    python = tmp_path / "python"
    python.write_text(
        f"#!{sys.executable}\n"
        "import json, subprocess, sys, time\n"
        "children = [subprocess.Popen(['sleep', '60'], start_new_session=apart).pid for apart in (False, True)]\n"
        "print(json.dumps({'event': 'started', 'children': children}), file=open(sys.argv[-1], 'w'), flush=True)\n"
        "time.sleep(60)\n"
    )
    python.chmod(0o755)
    events, children = [], []

    def note(event):
        events.append(event["event"])
        children.extend(map(psutil.Process, event.get("children", [])))
        if interrupts:
            raise KeyboardInterrupt

    monkeypatch.setattr(process, "monotonic", lambda: len(events))  # the limit passes once the children are there
    with pytest.raises(KeyboardInterrupt) if interrupts else nullcontext():
        process.run_job(str(python), {}, tmp_path, 0.5, note)
    assert events == (["started"] if interrupts else ["started", "timed_out"])
    assert len(children) == 2
    _, alive = psutil.wait_procs(children, timeout=1)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
