import pytest
from conftest import TINY, edited, edited_built_in, write

import repro
from repro import catalogue

IMPORTS = "from torch import", "from functools import partial\nimport torch\nfrom torch import"
BROKEN = {
    "softmax-twice": ("fashion_mlp", "nn.Linear(256, 10)", "nn.Linear(256, 10), nn.Softmax(1)"),
    "broadcast": ("hello_world", 'keras.loss("mean_squared_error")', "nn.MSELoss()"),
    "initialisers": ("fashion_mlp", "keras.initialised(", "("),
    "optimizer-defaults": ("mnist_cnn", 'keras.optimizer("adadelta")', "torch.optim.Adadelta"),
    "adadelta-rate": ("mnist_cnn", '"adadelta"', '"adadelta", lr=0.001'),
    "batch-norm": ("fashion_mlp", "nn.ReLU()", "nn.BatchNorm1d(256, momentum=0.99), nn.ReLU()"),
    "unscaled-pixels": ("mnist_cnn", "datasets.mnist", "lambda: datasets.mnist().train"),
    "pixels-scaled-twice": ("fashion_mlp", "datasets.fashion_mnist", "datasets.fashion_mnist().map(lambda x: x / 255)"),
    "structure": ("mnist_cnn", "(1, 16, 3)", "(1, 8, 3)", "(16, 32, 3)", "(8, 32, 3)"),
    "steps": ("fashion_mlp", "batch_size=256", "batch_size=128"),
    "samples": ("fashion_mlp", "epochs=5", "epochs=5, validation_split=0.1"),
    "learning-rate": ("fashion_mlp", "lr=0.5", "lr=0.1"),
    "epochs": ("fashion_mlp", "epochs=5", "epochs=3"),
    "cross-entropy": ("mnist_cnn", 'keras.loss("categorical_crossentropy")', "nn.CrossEntropyLoss()"),
    "no-logarithm": ("fashion_mlp", 'keras.loss("sparse_categorical_crossentropy")', "nn.NLLLoss()"),
    "weight-decay": ("hello_world", 'keras.optimizer("sgd")', "partial(torch.optim.SGD, lr=0.01, weight_decay=0.1)"),
    "divergence": ("manual_gradient", "lr=0.3", "lr=0.9"),
    "random-start": ("manual_gradient", "nn.init.constant_(unit.weight, 0.1579889)", "pass"),
}


@pytest.mark.parametrize("name", catalogue.built_in())
def test_it_is_silent_on_the_right_ports(cli, name):
    explained = cli("explain", name)
    assert explained.status == 0 and explained.out.startswith("Found nothing")


@pytest.mark.parametrize("kind", BROKEN)
def test_each_mistake_is_named_first(kind):
    findings = repro.explain(edited_built_in(*BROKEN[kind], *IMPORTS)).findings
    assert findings[0].kind == kind and findings[0].evidence and findings[0].fix


def test_the_likeliest_cause_comes_first_and_differs_points_to_it(cli):
    port = edited_built_in(*BROKEN["softmax-twice"], "keras.initialised(", "(", "batch_size=256", "batch_size=2048")
    assert "repro explain fashion_mlp.py" in cli("run", port, "--epochs", 1).out
    explained = cli("explain", port, "--json")
    assert [finding["kind"] for finding in explained.json["findings"]] == ["softmax-twice", "steps", "initialisers"]
    assert explained.status == 1 and "Fix: batch_size=256" in cli("explain", port).out


@pytest.mark.parametrize(
    ("changes", "kinds"),
    [
        (("nn.Linear(8, 1)", "nn.Linear(8, 1), nn.Sigmoid()", '"mse"', '"binary_crossentropy"'), ["sigmoid-twice"]),
        (("nn.Linear(8, 1)", "nn.Linear(8, 1), nn.Sigmoid()"), []),
        (("nn.Tanh()", "nn.BatchNorm1d(8)"), ["batch-norm"]),
        (("nn.Tanh()", "nn.BatchNorm1d(8, eps=1e-3, momentum=0.01)"), []),
        (('keras.optimizer("sgd", lr=0.05)', "torch.optim.RMSprop"), ["optimizer-defaults"]),
        (('keras.optimizer("sgd", lr=0.05)', "lambda weights: torch.optim.SGD(weights, 0.05)"), []),
    ],
)
def test_a_users_port(changes, kinds):
    assert [finding.kind for finding in repro.explain(write("tiny.py", edited(TINY, *changes))).findings] == kinds
