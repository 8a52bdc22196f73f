"""Every process gets the same experiment from a file: its own neighbours, and the same random data."""

import os
import py_compile
import random
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from builder import module
from conftest import TINY, write

import repro
from repro.experiment import catalogue
from repro.runs.store import Folder


def port(folder, width, statement="import net", net="net.py"):
    """An experiment that imports its width only when it builds its model."""
    write(f"{folder}/{net}", f"WIDTH = {width}\nopen('widths', 'a').write('{width}')")
    text = module(in_model=statement, width="net.WIDTH")
    return write(f"{folder}/{folder}.py", text).resolve()


def fit_of(run, name, seed=0):
    return Folder(run.folder).read_seed(name, seed).fits[0]


def width_of(run, name):
    return (fit_of(run, name).structure.trainable - 1) // 5


@pytest.fixture
def callers_net(monkeypatch):
    module = types.ModuleType("net")
    module.WIDTH = 99
    monkeypatch.setitem(sys.modules, "net", module)
    return module


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.full)])
def test_each_experiment_trains_its_own_neighbour(callers_net, jobs):
    run = repro.run(port("a", 2), port("b", 3), seeds=2, jobs=jobs, lr=0.04)
    assert (width_of(run, "a"), width_of(run, "b")) == (2, 3)
    assert sys.modules["net"] is callers_net


def test_explain_uses_the_experiments_own_neighbour(callers_net):
    repro.explain(port("a", 2))
    repro.explain(port("b", 3))
    assert Path("widths").read_text() == "23"


@pytest.mark.parametrize(
    ("statement", "net"),
    [
        ("import net", "net.py"),
        ("import net", "net/__init__.py"),
        ("from parts import net", "parts/net.py"),
        ("import importlib; net = importlib.import_module('net')", "net.py"),
        ("import importlib; net = importlib.import_module('n' + 'et')", "net.py"),
    ],
)
def test_the_fingerprint_covers_a_late_import_and_the_caller_keeps_nothing(statement, net):
    file = port("a", 2, statement, net)
    path, finders = list(sys.path), list(sys.meta_path)
    loaded = catalogue.load(file)
    port("a", 3, statement, net)
    with catalogue.running(loaded.experiment):
        assert loaded.experiment.fits[0].model()[0].out_features == 2  # the code that the fingerprint covers
    assert catalogue.load(file).fingerprint != loaded.fingerprint
    assert (sys.path, sys.meta_path) == (path, finders)
    assert not {"net", "parts", "parts.net"} & set(sys.modules)


def test_the_fingerprint_ignores_the_caller_and_other_scripts(monkeypatch):
    file = port("a", 2)
    file.write_text("import net\n" + file.read_text())
    before = catalogue.load(file).fingerprint
    write("a/script.py", "print()")
    monkeypatch.setitem(sys.modules, "net", types.ModuleType("net"))
    assert catalogue.load(file).fingerprint == before


def test_a_stale_compiled_file_does_not_win():
    file = port("a", 2)
    net = file.with_name("net.py")
    py_compile.compile(net)
    status = net.stat()
    port("a", 3)
    os.utime(net, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert width_of(repro.run(file), "a") == 3


def test_a_folder_that_an_experiment_adds_to_the_path_is_its_own():
    files = [port("a", 2, net="lib/net.py"), port("b", 3, net="lib/net.py")]
    for file in files:
        file.write_text("import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/lib')\n" + file.read_text())
    run = repro.run(*files)
    assert (width_of(run, "a"), width_of(run, "b")) == (2, 3)
    assert not [entry for entry in sys.path if entry.endswith("/a/lib")]


def test_a_failed_load_leaves_the_caller_as_it_was(callers_net):
    write("a/net.py", "")
    path = list(sys.path)
    with pytest.raises(repro.ReproError, match="ZeroDivisionError"):
        repro.run(write("a/a.py", "import net\n1 / 0"))
    assert sys.modules["net"] is callers_net and sys.path == path


def test_a_script_does_not_stand_in_for_a_library():
    write("a/random.py", "raise SystemExit")
    assert repro.run(write("a/torch.py", "import random\n" + TINY)).reproduced


DRAWS = [
    "torch.randn(200, 3)",
    "torch.tensor(np.random.randn(200, 3))",
    "torch.tensor([[random.random() for _ in range(3)] for _ in range(200)])",
    "torch.tensor(np.random.default_rng().normal(size=(200, 3)))",
    "torch.tensor(np.random.RandomState().randn(200, 3))",
]


def next_draws():
    return random.random(), np.random.rand(), torch.rand(1).item()


def seed_caller(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize(("top_level", "in_data"), [("X = {}", "X"), ("", "{}")], ids=["top level", "in data()"])
def test_random_data_is_the_same_in_each_run_and_the_caller_keeps_its_state(draw, top_level, in_data):
    text = module(inputs=in_data.format(draw))
    write("port.py", f"import random, numpy as np, torch\n{top_level.format(draw)}\n{text}")
    checksums = set()
    for seed in (1, 2):
        seed_caller(seed)
        expected = next_draws()
        seed_caller(seed)
        checksums.add(fit_of(repro.run("port.py"), "port").data_checksum)
        assert next_draws() == expected
    assert len(checksums) == 1


def test_a_callers_own_generators_stay_unseeded():
    repro.run(write("port.py", TINY))
    draws = set()
    for _ in range(2):
        random.seed(0)
        draws.add(np.random.default_rng().random())
    assert len(draws) == 2


def test_a_module_does_not_draw_what_data_draws():
    experiment = catalogue.load(write("port.py", TINY + "experiment.fits[0].watch['x'] = torch.rand(1)").resolve())
    torch.manual_seed(0)
    assert experiment.experiment.fits[0].watch["x"] != torch.rand(1)


def test_a_seed_that_a_neighbour_sets_holds():
    write("setup_seed.py", "import torch\ntorch.manual_seed(7)")
    check = "assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(7))\n"
    assert repro.run(write("port.py", "import torch, setup_seed\n" + check + TINY)).reproduced


def test_a_late_import_does_not_use_up_the_first_seeds_numbers():
    file = port("a", 4)
    write("a/net.py", "import torch\nWIDTH = 4\nNOISE = torch.randn(10)")
    as_second, as_first = repro.run(file, seeds=2, jobs=1), repro.run(file, seed=1, seeds=2, jobs=1)
    assert fit_of(as_second, "a", seed=1).curves == fit_of(as_first, "a", seed=1).curves


def test_randomness_that_no_seed_controls_is_pointed_out():
    unseeded = repro.run(write("port.py", "import random\nSHIFT = random.Random().random()\n" + TINY))
    assert "No seed controls random.Random() in port.py:2" in unseeded["port"].notes[-1]
    seeded = repro.run(write("port.py", "import random\nSHIFT = random.Random(1).random()\n" + TINY))
    assert not seeded["port"].notes
