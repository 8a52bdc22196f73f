"""The models that `repro port` writes, held against real Keras."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from test_recording import OLD_LOG, OLD_PYTHONS, needs_keras, notebook

import repro
from repro.checking.port import check_port
from repro.data.splits import CPU, Splits
from repro.experiment import catalogue
from repro.porting.model.layers import LAYERS
from repro.porting.model.statements import Assignment, written_out
from repro.sources.recording.format import recording_beside
from repro.training.assembly import Conditions
from repro.training.loop import load_data

SOURCES = Path(__file__).parent / "ported"
CASES = re.findall(r"@case\ndef (\w+)", (SOURCES / "models.py").read_text())


def rows_of(check, number):
    return [row for row in check.compared if row.fit == number]


def flaws_of(check, number):
    return [check.sentence_of(row) for row in rows_of(check, number) if row.status != "same"]


@pytest.fixture(scope="module", params=["3", "2.15"])
def models(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    sign_of_release = {"3": "", "2.15": "RELEASE = 'tf_keras'\n"}[request.param]
    (folder / "source.py").write_text((SOURCES / "models.py").read_text() + sign_of_release)
    ported = repro.port(folder / "source.py", folder / "mine.py")
    assert ported.check.keras[0] == request.param[0]
    assert len(ported.fits) == len(CASES), ported.left_out
    return ported


def port_with_fits(script, folder):
    ported = repro.port(shutil.copy(SOURCES / script, folder), folder / "mine.py")
    return ported, catalogue.load(ported.module).experiment.fits


@pytest.fixture(scope="module")
def changes(tmp_path_factory):
    return port_with_fits("changes.py", tmp_path_factory.mktemp("changes"))


@needs_keras
@pytest.mark.full
class TestAgainstKeras:
    @pytest.mark.parametrize("case", CASES)
    def test_matches(self, models, case):
        number = CASES.index(case) + 1
        assert flaws_of(models.check, number) == []
        assert {"gradients", "updates"} <= {row.aspect.name.lower() for row in rows_of(models.check, number)}

    def test_has_no_gap_and_no_tensorflow(self, models):
        assert models.complete
        assert not re.search(r"(?m)^(import|from) (tensorflow|keras|tf_keras)", models.module.read_text())

    def test_each_layer_of_the_table_is_among_the_cases(self, models):
        used = {layer.kind for fit in recording_beside(models.module).fits for layer in fit.layers}
        assert set(LAYERS) - used == set()

    def test_one_class_serves_layers_of_several_sizes(self, models):
        assert "Affine(6, 5), Affine(5, 4)" in models.module.read_text()

    def test_a_new_head_gets_the_trained_layers(self, changes):
        ported, fits = changes
        trained = fits[0].model()
        for tensor in trained.state_dict().values():
            tensor.add_(1)
        changed = fits[1].continues.change_model(trained)
        for place in (0, 1):
            torch.testing.assert_close(changed[place].state_dict(), trained[place].state_dict())
        assert fits[1].frozen == ["0"]
        assert flaws_of(ported.check, 1) == flaws_of(ported.check, 2) == []

    def test_weights_set_by_hand_give_keras_s_predictions(self, changes):
        ported, fits = changes
        samples = Splits.of(fits[2].data, CPU).train.preview
        torch.testing.assert_close(fits[2].model()(samples.inputs), samples.targets)
        assert flaws_of(ported.check, 3) == []

    def test_awkward_names_stay_names(self, changes):
        ported, _ = changes
        assert flaws_of(ported.check, 4) == []
        assert "self.os_system_x_y = " in ported.module.read_text()

    def test_each_gap_says_what_and_where(self, changes):
        ported, _ = changes
        lines = (SOURCES / "changes.py").read_text().splitlines()
        found = [(gap.what, lines[int(gap.place.split()[1]) - 1]) for gap in ported.gaps]
        assert [what for what, _ in found] == [
            "Running, which has the operation Cumsum",
            "the layer ConvLSTM1D",
            "the loss <lambda>, which has the operation Lgamma",
        ]
        for (_, line), word in zip(found, ("def call", "ConvLSTM1D", "lgamma"), strict=True):
            assert word in line

    @pytest.mark.parametrize(("filling", "is_right"), [("return x.cumsum(1)", True), ("return x.cumsum(2)", False)])
    def test_the_step_check_tests_what_fills_a_gap(self, changes, filling, is_right):
        ported, _ = changes
        text = re.sub(r"raise NotImplementedError\(\s*\"GAP: write Running[^)]*\)", filling, ported.module.read_text())
        filled = ported.module.with_name(f"filled_{is_right}.py")
        filled.write_text(text.replace("References.beside(__file__)", "None"))
        check = check_port(filled, recording_beside(ported.module), Conditions())
        assert {row.status for row in rows_of(check, 5)} == ({"same"} if is_right else {"same", "differs"})


@needs_keras
@pytest.mark.full
def test_a_clipped_binary_output_costs_what_it_did_in_keras_2_1(tmp_path):
    code = """
        import numpy as np
        from keras.layers import Dense
        from keras.models import Sequential
        x = np.random.RandomState(0).normal(size=(40, 3))
        model = Sequential([Dense(1, activation="relu", input_shape=(3,))])
        model.compile("sgd", "binary_crossentropy", metrics=["accuracy"])
        model.fit(x, np.arange(40) % 2)
    """
    ported = repro.port(notebook(tmp_path / "old.ipynb", (code, OLD_LOG)), tmp_path / "mine.py")
    assert 'Keras("2.1")' in ported.module.read_text()
    assert ported.complete, ported


@pytest.fixture(scope="module")
def between(tmp_path_factory):
    return port_with_fits("between.py", tmp_path_factory.mktemp("between"))


@needs_keras
@pytest.mark.full
class TestWhatHappensAroundFits:
    def test_a_loaded_model_keeps_its_optimiser(self, between):
        assert between[1][1].continues.keeps_optimizer

    def test_one_split_stays_one_and_two_stay_two(self, between):
        def held_out(seed):
            return [load_data(fit, CPU, seed).val.preview.targets.tolist() for fit in between[1][2:6]]

        noisy, clean, first, second = held_out(0)
        assert noisy == clean and first != second != clean
        assert held_out(1)[0] != noisy

    @pytest.mark.parametrize("number", range(1, 11))
    def test_matches(self, between, number):
        assert rows_of(between[0].check, number) and flaws_of(between[0].check, number) == []

    def test_what_cannot_be_written_is_a_gap(self, between):
        assert [gap.what for gap in between[0].gaps] == [
            "Bounded, which has a weight with a constraint",
            "the optimiser AdamW with exclude_from_weight_decay",
        ]

    def test_what_cannot_be_followed_is_left_out(self, between):
        causes = ["validation_freq", "changes the rate of a layer", "weights by hand", "weights by hand"]
        causes.append("ZeroDivisionError")  # the loop may have held further fits
        for cause, sentence in zip(causes, between[0].left_out, strict=True):
            assert cause in sentence


OLD_SOURCE = """
import numpy as np
import keras
import keras.backend as K
from keras import layers

x = np.random.RandomState(0).normal(size=(24, 6, 5, 2))
inputs = layers.Input((6, 5, 2))
features = layers.BatchNormalization()(layers.Conv2D(3, 3, activation="relu", padding="same")(inputs))
steps = layers.Lambda(lambda x: K.mean(K.square(x), axis=2))(layers.Dropout(0.2)(features))
model = keras.Model(inputs, layers.Dense(1)(layers.LSTM(4)(steps)))
model.compile("rmsprop", lambda y_true, y_pred: K.mean(K.abs(y_true - y_pred) ** 3, axis=-1))
model.fit(x, x.mean((1, 2, 3)), batch_size=8)
"""


@pytest.mark.slow
@pytest.mark.parametrize("python", OLD_PYTHONS)
def test_another_python_s_keras(python, tmp_path):
    (tmp_path / "source.py").write_text(OLD_SOURCE)
    ported = repro.port(tmp_path / "source.py", tmp_path / "mine.py", python=python)
    assert ported.complete, ported


class TestStatements:
    def test_a_chain_goes_through_one_name(self):
        steps = [Assignment(["_1"], "self.a(_0)", "a"), Assignment(["_2"], "F.relu(_1)")]
        steps += [Assignment(["_3"], "self.b(_2)", "b"), Assignment(["_4"], "_3.exp()")]
        assert written_out(steps, "_3", {}, ["_0"], ()) == (["x"], ["x = F.relu(self.a(x))", "return self.b(x)"])

    def test_a_name_is_not_taken_from_a_value_that_is_still_needed(self):
        steps = [Assignment(["_1"], "self.a(_0)", "a"), Assignment(["_2"], "self.b(_1) + _0 - _1", "b")]
        assert written_out(steps, "_2", {}, ["_0"], ())[1] == ["a = self.a(x)", "return self.b(a) + x - a"]

    def test_nothing_moves_past_a_change_of_weights(self):
        steps = [Assignment(["_1"], "_0 - self.mean"), Assignment([], "self.mean.add_(1)")]
        assert written_out(steps, "_1", {}, ["_0"], ())[1] == ["x = x - self.mean", "self.mean.add_(1)", "return x"]

    def test_inlining_keeps_the_order_of_operations(self):
        steps = [Assignment(["_1"], "_0 - 1"), Assignment(["_2"], "(2) * (_1) ** (-1)")]
        assert written_out(steps, "_2", {}, ["_0"], ())[1] == ["return 2 * (x - 1) ** (-1)"]


HABITS = """
import numpy as np
import tensorflow as tf
from keras.layers import Dense
from keras.models import Sequential
from keras.wrappers.scikit_learn import KerasClassifier

x = np.random.RandomState(0).normal(size=(40, 3)).astype("float32")


def build(units=2):
    model = Sequential([Dense(units, activation="tanh", input_shape=(3,)), Dense(2, activation="softmax")])
    model.compile("sgd", "categorical_crossentropy")
    return model


by_hand = build()
while True:
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(by_hand(x))
    tape.gradient(loss, by_hand.weights)

KerasClassifier(build, units=5, epochs=3, batch_size=8).fit(x, np.where(x[:, 0] > 0, "up", "down"))

rows = np.linspace(0, 1, 6000, dtype="float32")[:, None]
line = Sequential([Dense(1, input_shape=(1,))])
line.compile("sgd", "mse")
line.fit(tf.data.Dataset.from_tensor_slices((rows, 2 * rows)).batch(100))

drawn = np.random.rand(6000) < 0.8
build().fit(x[np.arange(6000) % 40][drawn], np.eye(2)[np.arange(6000) % 2][drawn], batch_size=4)

words = Sequential([Dense(2, input_shape=(1,)), Dense(50_000, activation="softmax")])
words.compile("sgd", "categorical_crossentropy")
words.fit(rows, tf.one_hot(np.arange(6000) * 7, 50_000, dtype="uint8").numpy().astype("float32"), batch_size=2)

by_hand.fit(x, np.eye(2)[np.arange(40) % 2])
"""


@pytest.fixture(scope="module")
def habits(tmp_path_factory):
    """With the temporary folder inside the source's, which recording protects."""
    folder = tmp_path_factory.mktemp("habits")
    (folder / "source.py").write_text(HABITS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tempfile.tempdir", str(folder))
        return repro.port(folder / "source.py", folder / "mine.py")


@needs_keras
@pytest.mark.full
class TestHabits:
    def test_a_fit_through_the_scikit_learn_wrapper_is_ported(self, habits):
        fit = catalogue.load(habits.module).experiment.fits[0]
        assert (fit.epochs, fit.batch_size, fit.model()[0].out_features) == (3, 8, 5)
        assert flaws_of(habits.check, 1) == []

    def test_a_long_sorted_stream_matches(self, habits):
        assert rows_of(habits.check, 2) and flaws_of(habits.check, 2) == []

    def test_a_split_of_random_size_matches(self, habits):
        counts = [row for row in rows_of(habits.check, 3) if row.subject == "the number of training rows"]
        assert counts and flaws_of(habits.check, 3) == []

    def test_a_gigabyte_of_one_hot_rows_is_stored_as_class_numbers(self, habits):
        assert 'datasets.to_categorical(arrays["y_train"], 50000)' in habits.module.read_text()
        assert rows_of(habits.check, 4) and flaws_of(habits.check, 4) == []

    def test_an_endless_loop_is_stopped_and_what_it_trained_is_left_out(self, habits):
        (left_out,) = habits.left_out
        assert "whose training loop was stopped after 10 seconds" in left_out
