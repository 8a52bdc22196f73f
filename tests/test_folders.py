"""A folder stands for each file that defines an experiment, and for no other script."""

from pathlib import Path

import pytest
from builder import module
from conftest import TINY, write

import repro
from repro import ReproError
from repro.experiment import catalogue

BUILDER = module(definition="def build(): return Experiment")
LEAVE_A_TRACE = "open('ran', 'w').close()\n"


@pytest.fixture(autouse=True)
def folder():
    write("mine/base.py", TINY)
    write("mine/builders.py", BUILDER)


def names():
    return [item.name for item in catalogue.load_all(["mine"])]


@pytest.mark.parametrize(
    "text",
    [
        BUILDER + "port = build()",
        module(top="from repro import Experiment as E", definition="port = E"),
        module(top="import repro as r", definition="port = r.Experiment"),
        "from base import experiment",
        "from base import experiment as port",
        "from base import *",
        "import base\nport = base.experiment",
        "import copy, base\nport = copy.copy(base.experiment)",
        "from builders import build\nport = build()",
        "from builders import *\nport = build()",
        "import builders\nif True:\n    port = builders.build()",
        "import builders\nwith open(__file__):\n    port = builders.build()",
        "import builders\ntry:\n    port = builders.build()\nfinally:\n    pass",
        "import builders\nport: object = builders.build()",
        "import builders\nport, rate = builders.build(), 0.1",
        "import builders\nassert (port := builders.build())",
        "import builders\nfor port in [builders.build()]:\n    pass",
        "import builders\nport = alias = builders.build()",
        "def make():\n    from builders import build\n    return build()\nport = make()",
        "import builders\ndef make():\n    global port\n    port = builders.build()\nmake()",
        "from package import build\nport = build()",
        "experiment = eval('__import__(\"package\").build()')",
    ],
    ids=lambda text: text[-45:],
)
def test_a_folder_takes_what_the_loader_takes(text):
    write("mine/package/__init__.py", "from .inner import build")
    write("mine/package/inner.py", BUILDER)
    write("mine/port.py", text)
    assert names() == ["base", "port"]


def test_a_builder_from_elsewhere_in_the_project_is_followed(monkeypatch):
    monkeypatch.syspath_prepend(write("source/project_builders.py", BUILDER).parent.resolve())
    write("mine/port.py", "from project_builders import build\nport = build()")
    assert [file.stem for file in catalogue.find("mine")] == ["base", "port"]


def test_other_suffixes_and_encodings():
    write("mine/capitals.PY", TINY)
    Path("mine/latin.py").write_bytes(f'# coding: latin-1\n"""Café"""{TINY}'.encode("latin-1"))
    Path("mine/marked.py").write_bytes(TINY.replace("\n", "\r\n").encode("utf-8-sig"))
    write("mine/.backup.py", TINY)
    Path("mine/folder.py").mkdir()
    assert names() == ["base", "capitals", "latin", "marked"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "experiment = 'third try'",
        "for experiment in range(3):\n    pass",
        "text = '''\nexperiment = Experiment()\n'''",
        "from repro import Experiment",
        "from base import model\nnet = model()",
        "from base import *\nprint(model())",
        "from base import experiment\nnet = experiment.fits[0].model()",
        "import repro\nfrom base import experiment\nresult = repro.run(experiment)",
        "from builders import build\nif __name__ == '__main__':\n    port = build()",
        "from builders import build\ndef test_it():\n    experiment = build()",
        "print 'old'",
    ],
)
def test_another_script_is_not_run_and_is_named(text):
    write("mine/script.py", LEAVE_A_TRACE + text)
    (loaded,) = catalogue.load_all(["mine"])
    assert not Path("ran").exists()
    assert "builders.py, script.py" in loaded.notes[0]


def test_the_result_names_what_was_left_out_but_no_helper(cli):
    write("mine/port.py", "from builders import build\nport = build()")
    write("mine/script.py", LEAVE_A_TRACE)
    assert "was found there: script.py." in cli("run", "mine").words
    assert "script.py" in repro.load()["base"].notes[-1]


def test_an_import_by_a_computed_name_hides_nothing_that_was_left_out():
    write("mine/base.py", "import importlib\nimportlib.import_module('build' + 'ers')\n" + TINY)
    write("mine/script.py", "")
    assert "script.py" in catalogue.load_all(["mine"])[0].notes[0]


def test_a_helper_may_hold_several_experiments_but_a_port_may_not():
    write("mine/pair.py", "from builders import build\nsmall, large = build(), build()")
    with pytest.raises(ReproError, match=r"pair\.py defines small and large"):
        names()
    write("mine/port.py", "from pair import small")
    assert names() == ["base", "port"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from builders import build\nport = build(", "SyntaxError"),
        ("from builders import build\nport = build(1)", "TypeError"),
        ("experiment = dict()", "needs a line"),
    ],
)
def test_a_broken_port_stops_the_run(text, message):
    write("mine/port.py", text)
    with pytest.raises(ReproError, match=message):
        names()


def test_a_file_with_references_has_to_define_an_experiment():
    write("mine/port.py", "")
    write("mine/port.references.json", '{"format": 1}')
    with pytest.raises(ReproError, match=r"port\.py needs a line"):
        names()
