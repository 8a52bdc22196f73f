"""How a source is run, without Keras: cells, and what a failed statement takes with it."""

import ast
import linecache

import numpy as np
import pytest

from repro.sources.recording.in_keras.cells import as_python
from repro.sources.recording.in_keras.effects import Effects
from repro.sources.recording.in_keras.flow import Flow
from repro.sources.recording.in_keras.namespace import Namespace, Spoiled

FILE = "/source/cell"


@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("%matplotlib inline\nx = 1", "x = 1"),
        ("!pip install a \\\n  b\nx = 1", "x = 1"),
        ("if x:\n    !rm -rf 'logs\n", "if x:\n    pass"),
        ("\n%%time\nx = 1", "x = 1"),
        ("%time x = f(1)", "x = f(1)"),
        ("%%bash\nrm -rf data", ""),
        ("x = (7\n% 4)\ny = '''\n!kept\n'''", "x = 7 % 4\ny = '\\n!kept\\n'"),
        ("model.fit?\npip install keras", ""),
        ("  x = 1\n  y = 2", "x = 1\ny = 2"),
        ("for i in a: print 'row', i  # Python 2", "for i in a:\n    print('row', i)"),
        ("%cd ../data", "__import__('os').chdir('../data')"),
        ("files = !ls", "files = _repro_shell_output()"),
    ],
)
def test_a_cell_becomes_plain_python(cell, python):
    assert ast.unparse(as_python(cell)[1]) == python


def test_a_real_syntax_error_stays_one():
    with pytest.raises(SyntaxError):
        as_python("%matplotlib inline\nx = = 1")


def effects_of(code):
    """Of the last statement, once the others have run."""
    linecache.cache[FILE] = (len(code), None, code.splitlines(keepends=True), FILE)
    *before, last = ast.parse(code).body
    namespace = {}
    exec(compile(ast.Module(before, []), FILE, "exec"), namespace)
    return Effects(last, FILE, namespace, "/source/")


@pytest.mark.parametrize(
    ("code", "changed"),
    [
        ("model.add(Dense(x))", {"model"}),
        ("model.summary()", set()),
        ("plot_model(model)", set()),
        ("frame['a'].plot(kind='bar')", set()),
        ("frame.a = 1", {"frame"}),
        ("print(frame.dropna(inplace=True))", {"frame"}),
        ("y = frame.pop('y')", {"frame"}),
        ("random.shuffle(x)", {"random", "x"}),
        ("for layer in model.layers[:2]:\n    layer.trainable = False", {"layer", "model"}),
        ("def scale(a, b):\n    a /= b\nscale(x, y)", {"x"}),
        ("def inner():\n    rows.append(1)\ndef outer():\n    inner()\nouter()", {"rows"}),
        ("def unused():\n    rows.append(1)", set()),
    ],
)
def test_what_a_statement_changes(code, changed):
    assert effects_of(code).changed(besides=set()) == changed


@pytest.mark.parametrize(
    ("code", "is_one"),
    [
        ("net.fit(x, y, epochs=2)", True),
        ("def train():\n    model.fit(x, y)\ntrain()", True),
        ("def train():\n    model.fit(x, y)\ntrain(), train()", False),
        ("def train():\n    model.fit(x, y)\nfor rate in rates:\n    train()", False),
        ("scaler.fit(x)", False),
    ],
)
def test_whether_a_statement_is_exactly_one_fit(code, is_one):
    assert effects_of(code).is_one_fit() == is_one


@pytest.mark.parametrize(
    ("use", "is_reached"),
    [
        ("scores.append(guess)", False),
        ("y = guess.argmax()", True),
        ("y = relabel(guess)", True),
        ("if guess > 1: rate = 2", True),
    ],
)
def test_a_prediction_is_followed_round_a_loop(use, is_reached):
    code = (
        "def relabel(values):\n    return values + 1\n"
        "for turn in range(2):\n"
        "    model = build(rate)\n"
        "    model.fit(x, y, epochs=1)\n"
        "    guess = model.predict(x)\n"
        f"    {use}\n"
    )
    assert Flow(effects_of(code), set(), {(FILE, 6)}).reaches_fit({(FILE, 5)}) == is_reached


def test_a_spoiled_array_takes_its_views_and_holders_with_it():
    namespace = Namespace()
    x = np.zeros(4)
    namespace.update(x=x, view=x[:2], pair=(x, 1), copy=x.copy())
    namespace.spoil_objects(["x"], "cell 3")
    assert set(namespace) == {"copy"}
    with pytest.raises(Spoiled, match="cell 3"):
        exec("def use():\n    return view\nuse()", namespace)
    exec("view = 1\nagain = view", namespace)
    assert namespace["again"] == 1
