"""The data of a port. A process of TensorFlow takes seconds to start, so one notebook has all the cases."""

import json
import random
import runpy
import shutil
import textwrap
from collections import Counter
from contextlib import chdir
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from repro import ReproError, datasets
from repro.data.splits import CPU, Splits
from repro.porting.data import stored, write_data
from repro.porting.draft import Draft, Section
from repro.sources.printed.printout import Split
from repro.sources.recording.launch import record_with_blueprints
from repro.sources.recording.source import read_source

needs_keras = pytest.mark.skipif(not find_spec("tensorflow"), reason="needs the keras extra")

START = """
from numpy import *
import os, pickle, random
import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import tensorflow as tf

def network(*shape, outputs=1, loss="mse"):
    model = keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(outputs)])
    model.compile("sgd", loss)
    return model

X = np.arange(40.0).reshape(20, 2) / 7
Y = np.arange(20.0)
"""
X = np.arange(40.0).reshape(20, 2) / 7
Y = np.arange(20.0)

HELPER = """
import numpy as np
import tensorflow as tf

FACTOR = 3

def tripled(values):
    return np.asarray(values) * FACTOR

def unused():
    return tf.zeros(1)

def train(model, x, y):
    model.fit(x, y)
"""

# Each is one cell. Those that set a seed come last, since a seed stays.
CELLS = {
    "table": """
        from sklearn.cross_validation import train_test_split
        from sklearn.preprocessing import StandardScaler
        data = pd.read_csv("../tables/houses.csv")
        data.head()
        unused = data.describe()
        plt.plot(data["price"])
        data.loc[0, "age"] = 1
        # Rows without a price are of no use.
        data = data.dropna()
        features, datasets = data[["rooms", "age"]], data["price"]
        a, b, c, d = train_test_split(features, datasets, test_size=0.25, random_state=3)
        scaler = StandardScaler()
        scaler.fit(a)
        with open("scaler.pickle", "wb") as file:
            pickle.dump(scaler, file)
        a = scaler.transform(a)
        model = network(2)
        model.fit(a, c, batch_size=4, shuffle=False)
        a = scaler.transform(b)
        model.evaluate(a, d)
    """,
    "joined path": """
        folder = "../tables/"
        table = pd.read_csv(os.path.join(folder, "houses" + ".csv")).dropna().values
        network(2).fit(table[:, :2], table[:, 2], validation_split=0.25)
    """,
    "in place": """
        whole = X.copy()
        view = whole[:10]
        other = whole
        other *= 2
        def clean(values):
            print("cleaning")
            np.save("cleaned.npy", values)
            values[0, 0] = -1
        clean(whole)
        labels = []
        for i in xrange(10):
            labels.append(np.float(i))
            plt.plot([i])
        network(2).fit(view, labels)
    """,
    "loop": """
        def train(x, y, rows, scale=2):
            x = x[:rows] * scale
            model = network(2)
            model.fit(x, y[:rows])
        for rows, (name, inputs) in zip([8, 12], {"plain": X, "negative": -X}.items()):
            if rows > 10:
                shift = 1
            else:
                shift = 0
            train(inputs + shift, Y, rows)
    """,
    "random split": """
        order = np.random.permutation(20)
        jitter = np.random.default_rng().normal(size=(20, 2)) + tf.random.normal((20, 2)).numpy()
        frame = pd.DataFrame(X + 0 * random.random() + jitter / 1000).sample(frac=1)
        network(2).fit(frame.values[order[:15]], Y[frame.index][order[:15]])
    """,
    "stand-ins": """
        import helper
        from keras.utils import to_categorical
        tokens = keras.utils.pad_sequences([[1], [2, 3, 4, 5], [6, 7]], maxlen=3)
        tokens = tf.cast(helper.tripled(tokens), tf.float32)[..., tf.newaxis]
        classes = to_categorical(array([0, 2, 1]))
        network(3, 1, outputs=3).fit(keras.utils.normalize(tokens.numpy(), axis=1), classes)
    """,
    "fit in a module": """
        helper.train(network(2), X, Y)
    """,
    "several": """
        left, right = keras.Input((2,), name="left"), keras.Input((1,), name="right")
        both = keras.layers.Concatenate()([left, right])
        model = keras.Model([left, right], [keras.layers.Dense(1, name=name)(both) for name in ("one", "two")])
        model.compile("sgd", ["mse", "mae"])
        given = {"right": Y[:, None], "left": X}
        model.fit(given, [Y, -Y])
    """,
    "weights": """
        network(2).fit(X, Y, sample_weight=Y / 10, validation_data=(X[:4], Y[:4]))
    """,
    "needs tensorflow": """
        soft = tf.nn.softmax(X * X).numpy()
        pixels = np.arange(20, dtype="float32") / 255
        network(2).fit(soft, pixels)
    """,
    "writes": """
        def cached():
            file = os.open("cache.txt", os.O_WRONLY | os.O_CREAT)
            return X
        network(2).fit(cached(), Y)
    """,
    "dataset": """
        rows = tf.data.Dataset.from_tensor_slices((X, Y)).map(lambda x, y: (x * 2, y))
        network(2).fit(rows.shuffle(100).batch(5).prefetch(1), validation_data=rows.batch(3))
    """,
    "windows": """
        windows = tf.data.Dataset.range(30).window(3, shift=1, drop_remainder=True).flat_map(lambda w: w.batch(3))
        windows = windows.shuffle(4).map(lambda w: (w[:-1], w[-1])).batch(8, drop_remainder=True)
        network(2).fit(windows.repeat(), steps_per_epoch=5)
    """,
    "augmented": """
        network(2).fit(rows.map(lambda x, y: (x + tf.random.normal((2,), dtype="float64"), y)).batch(5))
    """,
    "sequence": """
        class Batches(keras.utils.Sequence):
            def __len__(self):
                return 4
            def __getitem__(self, index):
                return X[index * 5 : index * 5 + 5], Y[index * 5 : index * 5 + 5]
        network(2).fit(Batches())
    """,
    "generator": """
        def batches(size):
            while True:
                chosen = np.random.randint(20, size=size)
                yield X[chosen], Y[chosen]
        network(2).fit(batches(6), steps_per_epoch=4, validation_data=batches(6), validation_steps=2)
    """,
    "generator of a random split": """
        order = np.random.permutation(20)
        def parts(rows):
            while True:
                yield X[rows], Y[rows]
        network(2).fit(parts(order[:15]), steps_per_epoch=2, validation_data=(X[order[15:]], Y[order[15:]]))
    """,
    "shipped": """
        (images, digits), (test_images, test_digits) = keras.datasets.mnist.load_data()
        images = images.reshape(-1, 784) / np.float32(255)
        model = network(784, outputs=10, loss="categorical_crossentropy")
        model.fit(images, to_categorical(digits), validation_split=0.1)
    """,
    "part of a shipped set": """
        network(784, outputs=10, loss="sparse_categorical_crossentropy").fit(images[:100], digits[:100])
    """,
    "seeded": """
        keras.utils.set_random_seed(5)
        shown = np.random.randint(20)
        plt.plot(X[shown])
        noisy = X + np.random.normal(size=X.shape) + random.random()
        network(2).fit(noisy, Y)
    """,
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    for folder in ("notebooks", "tables", "ports"):
        (project / folder).mkdir()
    rows = [f"{index % 5},{index * 3},{'' if index == 7 else index * 10}" for index in range(21)]
    (project / "tables/houses.csv").write_text("\n".join(["rooms,age,price", *rows]))
    (project / "notebooks/helper.py").write_text(HELPER)
    cells = [{"cell_type": "code", "source": textwrap.dedent(code), "outputs": []} for code in (START, *CELLS.values())]
    (project / "notebooks/cases.ipynb").write_text(json.dumps({"cells": cells}))
    source = read_source(project / "notebooks/cases.ipynb")
    recording, blueprints = record_with_blueprints(
        source, tmp_path_factory.mktemp("blueprints"), fit=None, python=None, time_limit=300, progress=lambda text: None
    )
    assert not recording.skipped
    return SimpleNamespace(project=project, source=source, fits=list(zip(recording.fits, blueprints, strict=True)))


@pytest.fixture
def port(recorded, tmp_path):
    """Writes the data of a cell's fit into the project, and reads it from a copy of the project."""

    def written(cell, number=0, test=None, draft=None):
        place = f"cell {list(CELLS).index(cell) + 2}"
        fit, blueprint = [pair for pair in recorded.fits if pair[0].place == place][number]
        draft = draft or Draft(recorded.project / "ports/mine.py", "3.16.0")
        code = write_data(draft, fit, blueprint.feeding, recorded.source, test)
        text = "\n".join([*draft.imports, *draft.definitions[Section.DATA]])
        copy = shutil.copytree(recorded.project, tmp_path / "copy", dirs_exist_ok=True)
        (copy / "ports/mine.py").write_text(text)
        for name, file in draft.files.items():
            shutil.copy(file, copy / "ports" / name)

        def load():
            with chdir(tmp_path):
                return Splits.of(eval(code.arguments["data"], runpy.run_path(str(copy / "ports/mine.py"))), CPU)

        settings = {name: value for name, value in code.arguments.items() if name != "data"}
        return SimpleNamespace(draft=draft, code=code, settings=settings, text=text, load=load)

    return written


def assert_rows(source, inputs, targets):
    np.testing.assert_allclose(source.preview.inputs, inputs, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(source.preview.targets, targets, rtol=1e-5)


def is_code(written):
    return not written.draft.files and not written.draft.gaps


@needs_keras
class TestOwnCode:
    def test_a_table_is_read_split_and_scaled_by_the_lines_that_matter(self, port, recorded):
        written = port("table", test=Split.TEST)
        assert is_code(written)
        assert written.settings == {"batch_size": "4", "shuffle": "False"}
        assert "# Rows without a price are of no use." in written.text
        for word in ("plt", "head", "unused", "pickle", "network", str(recorded.project)):
            assert word not in written.text
        data = written.load()
        assert (data.train.rows, data.test.rows) == (15, 5)
        np.testing.assert_allclose(data.train.preview.inputs.mean(0), 0, atol=1e-6)
        prices = torch.cat([data.train.preview.targets, data.test.preview.targets])
        assert sorted(prices.tolist()) == [index * 10 for index in range(21) if index != 7]

    def test_test_data_is_left_out_if_no_reference_is_of_it(self, port):
        assert port("table").load().test is None

    def test_a_path_that_is_put_together_holds_from_any_directory(self, port, recorded):
        written = port("joined path")
        assert is_code(written)
        assert str(recorded.project) not in written.text
        assert written.settings == {"validation_split": "0.25"}
        assert written.load().train.rows == 20

    def test_changes_in_place_are_followed_through_views_and_functions(self, port):
        written = port("in place")
        assert is_code(written)
        expected = X[:10] * 2
        expected[0, 0] = -1
        assert_rows(written.load().train, expected, Y[:10])
        assert not any(word in written.text for word in ("print", "save", "plt"))

    def test_each_pass_of_a_loop_gets_its_own_arguments_and_branch(self, port):
        first = port("loop", 0)
        assert is_code(first)
        assert_rows(first.load().train, X[:8] * 2, Y[:8])
        second = port("loop", 1)
        assert is_code(second)
        assert_rows(second.load().train, (1 - X[:12]) * 2, Y[:12])

    def test_a_random_split_stays_random(self, port):
        written = port("random split")
        assert is_code(written)
        first, second = (written.load().train.preview for _ in range(2))
        assert not first.targets.equal(second.targets)
        np.testing.assert_allclose(first.inputs, X[first.targets.long()], atol=0.02)

    def test_a_seed_is_kept_with_the_draws_that_follow_it(self, port):
        written = port("seeded")
        assert is_code(written)
        generator = np.random.RandomState(5)
        generator.randint(20)
        assert_rows(written.load().train, X + generator.normal(size=X.shape) + random.Random(5).random(), Y)
        assert written.settings == {"shuffle": '"once"'}

    def test_keras_utilities_and_a_module_of_the_source_need_no_import(self, port):
        written = port("stand-ins")
        assert is_code(written)
        assert not any(word in written.text for word in ("tensorflow", "keras.", "import helper", "unused"))
        tokens = np.array([[0, 0, 1], [3, 4, 5], [0, 6, 7]])
        expected = tokens / np.linalg.norm(tokens, axis=1, keepdims=True)
        assert_rows(written.load().train, expected[..., None], np.eye(3)[[0, 2, 1]])

    def test_a_fit_in_a_module_is_traced_by_the_names_of_its_arrays(self, port):
        written = port("fit in a module")
        assert is_code(written)
        assert_rows(written.load().train, X, Y)

    def test_inputs_come_in_the_models_order_and_targets_by_name(self, port):
        written = port("several")
        assert is_code(written)
        rows = written.load().train.preview
        assert [tuple(part.shape) for part in rows.inputs] == [(20, 2), (20, 1)]
        assert {name: part.tolist() for name, part in rows.targets.items()} == {"one": list(Y), "two": list(-Y)}

    def test_sample_weights_go_with_the_rows(self, port):
        data = port("weights").load()
        np.testing.assert_allclose(data.train.preview.weights, Y / 10, rtol=1e-6)
        assert_rows(data.val, X[:4], Y[:4])

    def test_fits_with_the_same_data_share_a_function(self, port):
        draft = port("weights").draft
        assert port("weights", draft=draft).code.arguments["data"] == "data"
        assert port("several", draft=draft).code.arguments["data"] == "data_2"

    def test_the_project_is_left_as_it_was(self, port, recorded):
        written = port("writes")
        assert "writes files" in written.draft.notes[0]
        assert_rows(written.load().train, X, Y)
        assert sorted(file.name for file in (recorded.project / "notebooks").iterdir()) == ["cases.ipynb", "helper.py"]


@needs_keras
class TestOtherData:
    def test_all_of_a_shipped_set_is_named(self, port):
        written = port("shipped")
        assert written.code.gives_images
        assert written.code.arguments == {"data": "datasets.mnist", "validation_split": "0.1"}

    def test_part_of_a_shipped_set_is_code(self, port):
        written = port("part of a shipped set")
        assert is_code(written)
        assert not written.code.gives_images
        images, digits = datasets.mnist().train
        assert_rows(written.load().train, images[:100].flatten(1) / 255, digits[:100])

    def test_what_needs_tensorflow_is_stored_and_said_to_be(self, port):
        written = port("needs tensorflow")
        assert list(written.draft.files) == ["mine.data.npz"]
        assert "needs TensorFlow (tf.nn.softmax)" in written.draft.notes[0]
        assert "needs TensorFlow" in written.text
        assert_rows(written.load().train, torch.tensor(X * X).softmax(1), Y / 255)
        assert np.load(written.draft.files["mine.data.npz"])["y_train"].dtype == np.uint8

    def test_past_the_limit_there_is_a_gap(self, port, monkeypatch):
        monkeypatch.setattr(stored, "MOST_MEGABYTES", 0)
        written = port("needs tensorflow")
        assert "too large to store" in written.draft.gaps[0].what
        with pytest.raises(NotImplementedError, match="cell 11"):
            written.load()

    def test_a_plain_data_set_is_the_code_for_its_arrays(self, port):
        written = port("dataset")
        assert is_code(written)
        assert written.settings == {"batch_size": "5", "shuffle": "True"}
        data = written.load()
        assert_rows(data.train, X * 2, Y)
        assert_rows(data.val, X * 2, Y)

    def test_a_small_buffer_and_a_dropped_remainder_are_kept(self, port):
        written = port("windows")
        assert ".shuffle(4).batch(8, drop_remainder=True).repeat()" in written.text
        assert written.settings == {"batch_size": "8", "steps_per_epoch": "5"}
        rows = written.load().train.preview
        assert (rows.inputs + torch.tensor([2, 1])).eq(rows.targets[:, None]).all()

    def test_random_augmentation_is_a_gap(self, port):
        (gap,) = port("augmented").draft.gaps
        assert "changes from one epoch to the next" in gap.what

    def test_a_sequence_keeps_its_batches_and_shuffles_their_order(self, port):
        batches = [stretch.samples.targets.tolist() for stretch in port("sequence").load().train.stretches(5)]
        assert sorted(batches) == Y.reshape(4, 5).tolist()
        assert ".batch(5).shuffle(" in port("sequence").text

    def test_a_generator_stays_one(self, port):
        written = port("generator")
        assert is_code(written)
        assert written.settings == {"batch_size": "6", "steps_per_epoch": "4", "validation_steps": "2"}
        train = written.load().train
        assert train.is_generator
        assert_rows(train, X[train.preview.targets.long()], train.preview.targets)

    def test_a_generator_is_not_renewed_with_another_split(self, port):
        (gap,) = port("generator of a random split").draft.gaps
        assert "a split of its own" in gap.what


def targets_of(pipeline, most=100):
    return [batch[1].tolist() for batch, _ in zip(pipeline, range(most), strict=False)]


def test_a_pipeline_applies_its_operations_in_their_order():
    rows = datasets.Pipeline(np.zeros(5), np.arange(5))
    assert targets_of(rows.batch(2)) == [[0, 1], [2, 3], [4]]
    assert targets_of(rows.batch(2, drop_remainder=True).repeat(2)) == [[0, 1], [2, 3]] * 2
    assert targets_of(rows.repeat().batch(3), 2) == [[0, 1, 2], [3, 4, 0]]
    assert targets_of(rows.skip(1).batch(2).take(1)) == [[1, 2]]
    for finite in (rows.batch(2), rows.repeat(3).batch(4, drop_remainder=True), rows.repeat().skip(2).take(7).batch(2)):
        assert len(finite) == len(targets_of(finite))
    with pytest.raises(ReproError, match="batched exactly once"):
        targets_of(rows)


def test_a_pipeline_shuffles_within_its_buffer():
    torch.manual_seed(0)
    pipeline = datasets.Pipeline(np.zeros(4), np.arange(4)).shuffle(2).batch(4)
    orders = Counter(tuple(targets_of(pipeline)[0]) for _ in range(800))
    # Each of the first three rows is one of two, and no row comes more than one place early.
    assert len(orders) == 8
    assert all(row <= place + 1 for order in orders for place, row in enumerate(order))
    assert min(orders.values()) > 60


def test_the_stand_ins_give_what_keras_gives():
    assert datasets.to_categorical([[1], [0]], 3).tolist() == [[0, 1, 0], [1, 0, 0]]
    assert datasets.normalize(np.array([[3.0, 4.0], [0.0, 0.0]])).tolist() == [[0.6, 0.8], [0, 0]]
    padded = datasets.pad_sequences([[1, 2, 3], [], [4]], 2, padding="post", truncating="post", value=9)
    assert padded.tolist() == [[1, 2], [9, 9], [4, 9]]
    (images, labels), (test_images, _) = datasets.load_fashion_mnist()
    assert (images.shape, test_images.shape, labels.dtype) == ((60000, 28, 28), (10000, 28, 28), np.uint8)
    assert np.array_equal(images, datasets.fashion_mnist().train[0][:, 0])
