"""`explain` on the built-in experiments and on ports of real notebooks. test_explain_fixes.py covers each fix."""

import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
from conftest import DATA, SHARED, edited_built_in, needs_shared, write
from msgspec import structs
from torch import nn, optim

import repro
from repro import Experiment, Keras, datasets
from repro.experiment import catalogue

keras = Keras("tf-2.0")


def perceptron(*last):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10), *last)


BROKEN = {
    "softmax-twice": ("fashion_mlp", {"model": lambda: keras.initialised(perceptron(nn.Softmax(1)))}),
    "broadcast": ("hello_world", {"loss": nn.MSELoss()}),
    "initialisers": ("fashion_mlp", {"model": perceptron}),
    "pixels-scaled-twice": ("fashion_mlp", {"data": lambda: datasets.fashion_mnist().map(lambda x: x / 255)}),
    "structure": ("mnist_cnn", {"model": lambda: keras.initialised(perceptron())}),
    "steps": ("fashion_mlp", {"batch_size": 128}),
    "samples": ("fashion_mlp", {"validation_split": 0.1}),
    "epochs": ("fashion_mlp", {"epochs": 3}),
    "divergence": ("manual_gradient", {"optimizer": partial(optim.SGD, lr=0.9)}),
    "random-start": ("manual_gradient", {"model": lambda: nn.Linear(1, 1, bias=False)}),
}
# For each wrong port in the shared cases, the kind that names its mistake.
CASES = {
    "adadelta_new_rate": "optimizer-defaults",
    "adadelta_old_rate": "adadelta-rate",
    "adam_epsilon": "optimizer-formula",
    "batchnorm_momentum": "batch-norm",
    "broadcast_l1": "broadcast",
    "broadcast_mse": "broadcast",
    "class_weight": "class-weights",
    "dropout_in_eval": "random-evaluation",
    "l2_weight_decay": "weight-decay",
    "labels_shuffled": "unrelated-labels",
    "lstm_batch_first": "mixed-samples",
    "missing_relu": "structure",
    "mnist_cnn": None,
    "other_loss": "other-loss",
    "python_list": "unregistered-weights",
    "reduction_sum": "summed-loss",
    "rmsprop_steps": "optimizer-formula",
    "segmentation_defaults": "batch-norm",
    "sigmoid_twice": "sigmoid-twice",
    "softmax_twice": "softmax-twice",
}


def built_in(name, references=None, **changes):
    experiment = catalogue.load_all([name])[0].experiment
    fit = replace(experiment.fits[0], **changes)
    return Experiment(fit, references=references or experiment.references, deterministic=experiment.deterministic)


def kinds(port):
    explanation = repro.explain(port)
    return [finding.kind for finding in explanation.findings + explanation.doubts]


@pytest.mark.parametrize("name", catalogue.built_in())
def test_it_is_silent_on_the_built_in_experiments(cli, name):
    explained = cli("explain", name)
    assert explained.status == 0 and explained.out.startswith("Found nothing")


@pytest.mark.parametrize("name", ["prices", "reviews"])
def test_it_is_silent_on_right_ports_of_notebooks(cli, name):
    assert cli("import", DATA / "ports" / f"{name}.ipynb", "--to", f"{name}.py").status == 0
    assert kinds(write(f"{name}.py", (DATA / "ports" / f"{name}.py").read_text())) == []


@needs_shared
@pytest.mark.parametrize("case", CASES)
def test_ports_rebuilt_from_bug_reports(case, tmp_path):
    folder = shutil.copytree(SHARED / "cases" / "ports" / case, tmp_path / case)
    assert kinds(folder / "right.py") == []
    if CASES[case]:
        assert kinds(folder / "wrong.py")[0] == CASES[case]


@pytest.mark.parametrize("kind", BROKEN)
def test_each_mistake_is_named_first(kind):
    name, changes = BROKEN[kind]
    assert repro.explain(built_in(name, **changes)).findings[0].kind == kind


def test_the_rate_of_the_reference_runs_replaces_only_the_rate():
    (finding,) = repro.explain(built_in("fashion_mlp", optimizer=keras.optimizer("sgd", lr=0.1, momentum=0.2))).findings
    assert finding.kind == "learning-rate"
    assert finding.fix == 'optimizer=keras.optimizer("sgd", learning_rate=0.5, momentum=0.2)'
    assert kinds(built_in("fashion_mlp", **eval(f"dict({finding.fix})"))) == []


def test_a_stale_spread_says_nothing_about_the_rate():
    references = built_in("fashion_mlp").references
    first, *others = references.figures
    edited = structs.replace(references, figures=[structs.replace(first, text="9.0"), *others])
    assert kinds(built_in("fashion_mlp", edited, optimizer=keras.optimizer("sgd", lr=0.1))) == []


def test_the_likeliest_cause_comes_first_and_differs_points_to_it(cli):
    softmax = "nn.Linear(256, 10)", "nn.Linear(256, 10), nn.Softmax(1)"
    port = edited_built_in("fashion_mlp", *softmax, "keras.initialised(", "(", "batch_size=256", "batch_size=2048")
    assert "repro explain fashion_mlp.py" in cli("run", port, "--epochs", 1).out
    explained = cli("explain", port, "--json")
    assert [finding["kind"] for finding in explained.json["findings"]] == ["softmax-twice", "steps", "initialisers"]
    assert explained.status == 1 and "Fix: batch_size=256" in cli("explain", port).out


def test_torchs_classes_are_left_as_they_were():
    classes = nn.Linear, nn.BatchNorm1d, optim.Adam
    repro.explain("hello_world")  # torch itself adds attributes to an optimiser's class on first use
    before = [dict(vars(kind)) for kind in classes]
    repro.explain("hello_world")
    assert [dict(vars(kind)) for kind in classes] == before


def test_no_private_name_of_torch_is_needed():
    """They all live in one module, which is made unimportable here."""
    code = "import sys, repro; sys.modules['repro.accelerate.internals'] = None; repro.explain('hello_world')"
    subprocess.run([sys.executable, "-c", code], check=True)
