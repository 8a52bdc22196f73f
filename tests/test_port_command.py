"""`repro port`. Each process costs an import of TensorFlow, so one source serves many tests."""

import dataclasses
import re
import shutil
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from conftest import edited, write
from test_recording import needs_keras, notebook

import repro
from repro.checking.port import check_port
from repro.errors import ReproError
from repro.experiment import catalogue
from repro.files import write_json
from repro.keras import callbacks, schedules
from repro.porting import destination
from repro.porting.callbacks import CALLBACKS
from repro.porting.experiment import experiment_code
from repro.porting.formatting import formatted
from repro.porting.schedules import SCHEDULES
from repro.sources.recording.format import recording_beside
from repro.sources.recording.pairing import Audible, pair_up
from repro.sources.recording.selection import Selection
from repro.sources.recording.source import read_source
from repro.training.assembly import Conditions

START = """
    import math
    import numpy as np
    import tensorflow as tf
    from tensorflow import keras

    x = np.random.RandomState(0).normal(size=(60, 3)).astype("float32")
    y = (x.sum(1) > 0).astype("float32")
    x_test, y_test = x[40:], y[40:]
    held_out = x_test, y_test
    x, y = x[:40], y[:40]

    def new(optimizer="sgd", units=4, metrics=("accuracy",)):
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(units), keras.layers.Dense(1, "sigmoid")])
        model.compile(optimizer, "binary_crossentropy", metrics=list(metrics))
        return model
"""
KERAS_3, KERAS_2 = "2/2 ━━━━━━━━━━━━━━━━━━━━ 0s 9ms/step", "2/2 [==============================] - 0s 9ms/step"


def log(planned, shown=None, names=("accuracy", "loss"), bar=KERAS_3, first=1):
    numbers = "".join(f" - {name}: 0.5000" for name in names)
    return "".join(f"Epoch {epoch}/{planned}\n{bar}{numbers}\n" for epoch in range(first, (shown or planned) + 1))


def statement_of(ported, number):
    """How the module makes one of its fits, on one line."""
    found = re.search(rf"(?ms)^fit_{number} = (.*?)\n(\n|fit)", ported.module.read_text())
    return re.sub(r"(?<=[(\[])\n *|,?\n *(?=[)\]])", "", found[1]).replace("\n", "").replace("    ", " ")


def checked_again(ported, *changes):
    """The step check of an edited copy."""
    for file in ported.files:
        shutil.copy(file, ".")
    module = write(ported.module.name, edited(ported.module.read_text(), *changes)).resolve()
    return check_port(module, recording_beside(module), Conditions())


WITH_VALIDATION = ("accuracy", "loss", "val_accuracy", "val_loss")


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """A notebook for Keras 3 whose fits are related in many ways."""
    folder = tmp_path_factory.mktemp("many")
    source = notebook(
        folder / 'a """ \\ name.ipynb',
        START,
        (
            """
            def train(units):
                new(units=units).fit(x, y, epochs=2)
            new().fit(x, y, epochs=9, verbose=0)
            for units in (4, 5):
                train(units)
            """,
            log(2) + log(2),
        ),
        "model = new(keras.optimizers.Adam(0.001, beta_1=0.8))\nmodel.fit(x, y, epochs=3, verbose=0)",
        (
            """
            best = keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True)
            model.optimizer.learning_rate = 0.02
            model.fit(x, y, epochs=6, initial_epoch=3, validation_data=held_out, callbacks=[best])
            model.save("last.keras")
            """,
            log(5, first=4, names=WITH_VALIDATION),
        ),
        (
            """
            again = keras.models.load_model("best.keras")
            again.compile("rmsprop", "binary_crossentropy", metrics=["accuracy"])
            again.fit(x, y, epochs=7, class_weight={0: 1.0, 1: 2.0})
            """,
            log(2),
        ),
        ("model.fit(x, y, epochs=2)", log(2)),
        ("for step in range(3):\n    print(f'step: {step}, loss: 0.5')", "step: 0, loss: 0.5\nstep: 1, loss: 0.4\n"),
        ("new(metrics=[keras.metrics.AUC()]).fit(x, y, epochs=3)", log(3, names=("auc_7", "loss", "surprise"))),
        ("model.evaluate(x_test, y_test)", "1/1 ━━━━━━━━━━━━━━━━━━━━ 0s 9ms/step - accuracy: 0.5000 - loss: 0.5000\n"),
    )
    return repro.port(source, folder / "out" / "many.py")


@needs_keras
class TestManyFits:
    def test_all_that_was_written_matches(self, many):
        assert (many.check.result, many.gaps) == ("matches", [])

    def test_a_log_that_no_fit_printed_is_named_and_keeps_the_port_from_being_complete(self, many):
        (left_out,) = many.left_out
        assert "fit 6" in left_out and "training loop in cell 7" in left_out
        assert (many.result, many.complete) == ("partial", False)

    def test_fits_are_linked_through_silent_ones_and_one_that_is_continued_twice_is_trained_twice(self, many):
        links = [(fit.printed, fit.continues) for fit in many.fits]
        assert links == [(1, None), (2, None), (None, None), (3, 3), (4, 4), (None, None), (None, 6), (5, 7), (7, None)]

    def test_each_log_is_held_against_its_own_fit(self, many):
        figures = catalogue.load(many.module).experiment.references.figures
        last_epochs = {figure.fit: figure.epoch for figure in figures if figure.epoch}
        assert last_epochs == {1: 2, 2: 2, 4: 5, 5: 2, 8: 2, 9: 3}

    def test_a_sweep_is_written_as_variations(self, many):
        assert re.fullmatch(r"replace\(fit_1, model=\w+\)", statement_of(many, 2))

    def test_a_continued_fit_names_only_what_changes(self, many):
        assert 'optimizer=keras.optimizer("adam", beta_1=0.8)' in statement_of(many, 3)
        assert "optimizer" not in statement_of(many, 4) and "lambda epoch, rate: 0.02" in statement_of(many, 4)
        assert 'keras.optimizer("rmsprop")' in statement_of(many, 5) and "callbacks=[]" in statement_of(many, 5)
        assert "class_weight={0: 1.0, 1: 2.0}" in statement_of(many, 5) and "loss" not in statement_of(many, 5)

    def test_a_checkpoint_is_loaded_only_for_the_fit_that_went_on_from_it(self, many):
        fits = catalogue.load(many.module).experiment.fits
        loads = [any(isinstance(item, callbacks.ModelCheckpoint) for item in fit.callbacks) for fit in fits]
        assert [number for number, it_does in enumerate(loads, 1) if it_does] == [4]

    def test_where_code_and_log_disagree_it_follows_the_log_and_says_so(self, many):
        assert [fit.epochs for fit in many.fits[3:7]] == [2, 2, 3, 2]  # the last is the first once more
        assert "The code in cell 5 makes 7 epochs, and its log shows 2." in many.doubts
        assert "makes 7 epochs" in repr(many)

    def test_metrics_get_the_ports_names_and_those_that_it_lacks_are_left_out(self, many):
        figures = catalogue.load(many.module).experiment.references.figures
        metrics = {figure.metric for figure in figures if figure.fit == 9}
        assert metrics == {"auc", "loss"}
        assert '.without("surprise")' in many.module.read_text()

    def test_an_evaluation_after_the_last_fit_gives_its_own_fit_test_data(self, many):
        experiment = catalogue.load(many.module).experiment
        assert {figure.fit for figure in experiment.references.figures if figure.metric == "test_loss"} == {8}
        assert len(experiment.fits[7].data().test[0]) == 20

    def test_the_run_measures_every_reference(self, many):
        outcome = repro.run(many.module, jobs=1, progress=False)["many"]
        assert outcome.step_check.result == "matches"
        assert [check.label for check in outcome.checks if check.status in ("missing", "miss")] == []

    def test_the_module_is_formatted_and_the_name_of_the_source_stays_text(self, many):
        text = many.module.read_text()
        assert formatted(text) == text and "tensorflow" not in text and "import math" not in text
        assert catalogue.title_of(many.module).startswith("A PyTorch port of a name.ipynb, fits 1, 2, 3, 4, 5 and 7")

    def test_recording_it_again_takes_the_same_fits(self, many):
        before = recording_beside(many.module)
        assert repro.record(many.source, many.module).result == "matches"
        after = recording_beside(many.module)
        assert [(fit.call, fit.continues) for fit in after.fits] == [(fit.call, fit.continues) for fit in before.fits]


STEERED = """
    ENOUGH = 0.95

    class stop_at(keras.callbacks.Callback):
        def __init__(self, least):
            super().__init__()
            self.least = least

        def on_epoch_end(self, epoch, logs={}):
            if logs.get("acc") > ENOUGH and epoch >= self.least:
                print("Stopping")
                self.model.stop_training = True

    class Cyclic(keras.callbacks.Callback):
        steps = 0

        def on_batch_end(self, batch, logs=None):
            self.steps += 1
            keras.backend.set_value(self.model.optimizer.lr, 0.01 * (1 + np.cos(self.steps / 3)))

    class ShowRate(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            print(self.model.optimizer.iterations)

    class Shrink(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.model.set_weights([weight / 2 for weight in self.model.get_weights()])

    class Warmup(keras.optimizers.schedules.LearningRateSchedule):
        size = tf.cast(128, tf.float32)

        def __call__(self, step):
            step = tf.cast(step, tf.float32)
            rate = tf.math.rsqrt(self.size) * tf.minimum(tf.math.rsqrt(step), step * 4 ** -1.5)
            return tf.cond(step < 5, lambda: rate, lambda: rate / 2)

    def give_up():
        setattr(model, "stop_training", True)

    def halving(every):
        return lambda epoch, rate: rate / 2 if epoch % every == 1 else rate * tf.math.exp(-0.1)

    def fit(model, *callbacks, **more):
        model.fit(x, y, epochs=4, callbacks=list(callbacks), **more)

    Scheduler, optimizers = keras.callbacks.LearningRateScheduler, keras.optimizers
    model = new(optimizers.SGD(lr=0.5, momentum=0.9), metrics=["acc"])
    fit(model, stop_at(least=1), Scheduler(halving(2)), ShowRate())
    fit(model)
    fit(new(optimizers.legacy.Adam(lr=0.01, decay=0.1)), Cyclic())
    fit(new(optimizers.Adam(Warmup())), keras.callbacks.EarlyStopping(monitor="val_acc"))
    fit(
        new(optimizers.RMSprop(optimizers.schedules.ExponentialDecay(0.01, 3, 0.5), clipnorm=1.0)),
        keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint("unused.h5"),
        keras.callbacks.TerminateOnNaN(),
        validation_data=held_out,
    )
    fit(new(), Scheduler(lambda epoch: float(tf.reduce_max([0.1 / (1 + epoch), 0.03]))))
    model = new()
    fit(model, Shrink(), keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: give_up()))
    fit(new(optimizers.Ftrl()))
"""


@pytest.fixture(scope="module")
def steered(tmp_path_factory):
    """A script for Keras 2.15 with many kinds of optimisers and callbacks, and its log."""
    folder = tmp_path_factory.mktemp("steered")
    (folder / "train.py").write_text(textwrap.dedent(START + STEERED))
    plain = log(4, names=("loss", "accuracy"), bar=KERAS_2)
    short = log(4, names=("loss", "acc"), bar=KERAS_2)
    validated = log(4, 3, names=("loss", "accuracy", "val_loss", "val_accuracy"), bar=KERAS_2)
    text = "TensorFlow version: 2.15.0\n" + 2 * short + 2 * plain + validated + 3 * plain
    (folder / "train.log").write_text(text)
    return repro.port(folder / "train.py", folder / "steered.py", log=folder / "train.log")


@needs_keras
class TestSteering:
    def test_only_the_fits_with_a_gap_are_unchecked(self, steered):
        assert steered.check.differences == []
        assert {item.fit for item in steered.check.unchecked} == {7, 8}
        assert [gap.what for gap in steered.gaps] == [
            "the callback Shrink",
            "the callback LambdaCallback",
            "the optimiser Ftrl",
        ]
        lines = steered.source.read_text().splitlines()
        assert "class Shrink" in lines[int(steered.gaps[0].place.split()[1]) - 2]
        assert steered.result == "gaps" and "holds what you wrote against real Keras" in " ".join(repr(steered).split())

    def test_the_numbers_come_from_the_log(self, steered):
        assert [fit.references for fit in steered.fits] == [8, 8, 8, 8, 12, 8, 8, 8]

    def test_optimisers_have_what_the_release_ran_with_and_no_default(self, steered):
        assert 'keras.optimizer("sgd", momentum=0.9)' in statement_of(steered, 1)
        assert any("lr=0.5" in note and "ignored" in note for note in steered.notes)
        assert 'Keras("2.10").optimizer("adam", learning_rate=0.01, decay=0.1)' in statement_of(steered, 3)
        assert "ExponentialDecay(initial_learning_rate=0.01, decay_steps=3, decay_rate=0.5)" in statement_of(steered, 5)

    def test_callbacks_that_changed_nothing_are_left_out(self, steered):
        text = steered.module.read_text()
        assert "ModelCheckpoint" not in text and "ShowRate" not in text and "print(" not in text
        assert "EarlyStopping" not in statement_of(steered, 4)
        assert any("EarlyStopping" in note and "'val_acc'" in note for note in steered.notes)

    def test_a_fit_that_stopped_early_gets_all_its_epochs_and_the_callback(self, steered):
        assert steered.fits[4].epochs == 4
        assert "EarlyStopping(patience=2, restore_best_weights=True), keras.callbacks.Term" in statement_of(steered, 5)

    def test_a_scheduler_is_its_function_where_that_is_plain_and_else_a_table(self, steered):
        text = steered.module.read_text()
        assert "rate / 2 if epoch % 2 == 1 else rate * math.exp(-0.1)" in text
        assert "0.1, 0.05, 0.03333334, 0.03," in text

    @pytest.mark.parametrize(
        ("old", "new", "fit", "words"),
        [
            ("> 0.95", "> 0.96", 1, "when acc is 0.950095"),
            ("self.least = 1", "self.least = 2", 1, "2 epoch(s) in Keras, and 3 epoch(s)"),
            ("math.exp(-0.1)", "math.exp(-0.2)", 1, "learning rate in epoch 1"),
            ("self.steps / 3", "self.steps / 4", 3, "a rate of"),
            ("step < 5", "step < 6", 4, "learning rate in epoch 3"),
        ],
    )
    def test_a_change_to_what_was_carried_over_is_found(self, steered, old, new, fit, words):
        first = checked_again(steered, old, new).differences[0]
        assert first.fit == fit and words in first.sentence


@needs_keras
def test_a_folder_gives_a_port_for_each_notebook_that_allows_one(cli):
    lost_its_first_log = "new().fit(x, y, epochs=8)\nnew().fit(x, y, epochs=3)", log(3)
    notebook(Path("course/week 1/random.ipynb"), START, lost_its_first_log)
    notebook(Path("course/.ipynb_checkpoints/old.ipynb"), START, "new().fit(x, y)")
    notebook(Path("course/week 2/plots.ipynb"), "print(1)")
    write("course/damaged.ipynb", '{"cells": [')
    finished = cli("port", "course", "--to", "ports", "--json")
    results = {Path(port["source"]).name: (port["result"], port["module"]) for port in finished.json["ports"]}
    assert results == {
        "damaged.ipynb": ("failed", None),
        "random.ipynb": ("matches", "ports/random_port.py"),
        "plots.ipynb": ("no fit", None),
    }
    assert (finished.status, finished.json["next"]) == (1, "repro run ./ports")
    assert [fit.call for fit in recording_beside(Path("ports/random_port.py")).fits] == [2]
    assert cli("run", "./ports").status == 0
    again = cli("port", "course", "--to", "ports")
    assert again.status == 2 and "nothing is overwritten" in again.err


def test_fits_that_a_loop_repeats_are_written_as_a_loop():
    links = [None, 0, 1, 2, 3, None, None, None, None, 4]
    fits = [SimpleNamespace(place="cell 1", call=call, continues=link) for call, link in enumerate(links)]
    fresh = {"model": "dict", "data": "1", "loss": "max", "optimizer": "keras.optimizer('sgd')", "epochs": "2"}
    arguments = [fresh if link is None else {"data": "1", "loss": "max", "epochs": "1"} for link in links]
    code = formatted(experiment_code(fits, arguments, []))
    names = {"keras": repro.Keras("3"), "replace": dataclasses.replace, "__file__": "a.py"}
    write_json(Path("a.references.json"), repro.References())
    exec(f"from repro import *\n{code}", names)
    made = names["experiment"].fits
    assert [fit.continues and made.index(fit.continues.fit) for fit in made] == links
    assert [fit.epochs for fit in made] == [2 if link is None else 1 for link in links]
    assert code.count("for _ in range(3):") == 2


def test_modules_in_a_folder_have_valid_names_of_their_own():
    notebooks = ["a/1 Intro.ipynb", "a/main.ipynb", "b/main.ipynb", "b/Main.ipynb", "torch.ipynb", "class.ipynb"]
    modules = destination.modules_for([*map(Path, notebooks)], Path("ports"))
    names = ["the_1_intro", "a_main", "b_main", "b_main_2", "torch_port", "the_class"]
    assert list(modules.values()) == [Path("ports", f"{name}.py") for name in names]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("absent.ipynb --to mine.py", "Cannot read absent.ipynb"),
        ("a.ipynb --to mine", "names a Python module"),
        ("a.ipynb --to taken.py", "taken.recording.json exists"),
        ("a.ipynb --to numpy.py", "hide a library"),
        ("a.ipynb --to a.ipynb/mine.py", "Cannot write"),
        ("a.ipynb --to mine.py --fit 2", "a number from 1 to 1"),
        ("a.ipynb --to mine.py --log taken.recording.json", "no training output"),
        ("a.ipynb --to mine.py --time-limit 0", "above 0"),
        ("a.ipynb --to mine.py --python ./absent", "Cannot start"),
        (". --to ports --fit 1", "is a folder"),
        (". --to mine.py", "a folder too"),
        ("empty --to ports", "no notebook"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(cli, arguments, words):
    notebook(Path("a.ipynb"), ("model.fit(x, y, epochs=2)", log(2)))
    write("taken.recording.json", "mine")
    Path("empty").mkdir()
    before = sorted(Path().rglob("*"))
    finished = cli("port", *arguments.split())
    assert finished.status == 2 and words in finished.err
    assert sorted(Path().rglob("*")) == before


def test_a_file_that_has_appeared_meanwhile_is_kept_and_the_others_are_taken_back():
    content, theirs = write("content", "ours"), write("second", "theirs")
    with pytest.raises(ReproError, match="nothing is overwritten"):
        destination.place({Path("first"): content, theirs: content})
    assert theirs.read_text() == "theirs" and not Path("first").exists()


def test_ctrl_c_while_writing_leaves_no_file(monkeypatch):
    content, copy = write("content", "ours"), shutil.copyfileobj

    def interrupted(original, file):
        copy(original, file)
        if file.name == "second":
            raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "copyfileobj", interrupted)
    with pytest.raises(KeyboardInterrupt):
        destination.place({Path("first"): content, Path("second"): content})
    assert list(Path().iterdir()) == [content]


def test_the_users_ruff_configuration_does_not_reach_the_module():
    write("ruff.toml", "line-length = 20\n[format]\nquote-style = 'single'\n")
    code = "from repro import Fit, Data\nimport torch, math\nprint(Fit, torch, 'a long enough line')\n"
    assert formatted(code) == 'import torch\n\nfrom repro import Fit\n\nprint(Fit, torch, "a long enough line")\n'


@pytest.mark.parametrize(
    ("asked", "output", "without_log", "without_call", "is_doubted"),
    [
        ([2, 3], log(2) + log(3), [], [], False),
        ([5, 3], log(3), [0], [], False),
        ([3], log(2) + log(3), [], [1], False),
        ([3, 3, 3], "Streaming output truncated to the last 5000 lines.\n" + 2 * log(3), [0], [], False),
        ([3, 3], log(3), [], [], True),
    ],
)
def test_calls_and_logs_that_differ_in_number_are_paired_by_their_epochs(
    asked, output, without_log, without_call, is_doubted
):
    source = read_source(notebook(Path("a.ipynb"), ("train()", output)))
    pairing = pair_up(source, [Audible(index, 0, epochs) for index, epochs in enumerate(asked)], {0})
    assert (pairing.calls_without_log, pairing.logs_without_call) == (without_log, without_call)
    assert bool(pairing.doubts) == is_doubted


@pytest.mark.parametrize("selection", [Selection((3,)), Selection((1, 2, 14), True, 2)])
def test_references_say_which_fits_they_are_of(selection):
    text = selection.text("a (1).py") + ", as printed in 2.log"
    assert Selection.named_in(text, "a (1).py") == selection
    assert Selection.named_in(text, "b.py") is None


def test_the_writers_know_the_defaults_of_our_callbacks_and_schedules():
    for kind, defaults in CALLBACKS.items():
        callback = getattr(callbacks, kind)()
        assert {name: getattr(callback, name) for name in defaults} == defaults
    assert set(SCHEDULES) == {kind.__name__ for kind in schedules.Schedule.__subclasses__()}
    for kind, defaults in SCHEDULES.items():
        fields = dataclasses.fields(getattr(schedules, kind))
        assert [field.name for field in fields] == list(defaults)
        assert all(field.default in (dataclasses.MISSING, defaults[field.name]) for field in fields)
