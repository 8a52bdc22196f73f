import os
import random
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from builder import module
from conftest import TINY, finish, start, write
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import repro
from repro import Experiment, Fit, Keras
from repro.accelerate import compiled, library
from repro.accelerate.rewrites import rewrites
from repro.hardware import threads

keras = Keras("3")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def net(*middle):
    return nn.Sequential(nn.Linear(3, 8), *middle, nn.Linear(8, 1))


def both(device="cpu", **settings):
    """The same seed on the fast path and on the eager one."""
    defaults = {
        "model": lambda: net(nn.Tanh(), nn.Dropout(0.3)),
        "data": lambda: (torch.randn(42, 3), torch.randn(42, 1)),
        "loss": keras.loss("mse"),
        "optimizer": keras.optimizer("sgd", lr=0.05),
        "batch_size": 4,
        "epochs": 3,
    }
    experiment = Experiment(Fit(**defaults | settings))
    fast, eager = (
        repro.run(experiment, device=device, **{compile_mode: True}).experiments[0]
        for compile_mode in ("fast", "eager")
    )
    assert fast.curves, fast.reason
    assert fast.curves[0].median == pytest.approx(eager.curves[0].median, rel=1e-4)
    assert eager.paths == ["eager"] and not eager.notes
    return fast


@pytest.fixture
def uncompiled(monkeypatch):
    """Runs the traced and rewritten graph as it is, which tests all but the compiler in a fraction of the time."""
    monkeypatch.setattr("repro.accelerate.compiled.library_for", lambda graph, _: lambda arguments: graph(*arguments))


sizes = st.integers(1, 3)


@given(sizes, sizes, st.tuples(sizes, sizes), st.integers(0, 3), st.integers(1, 2), sizes, st.booleans(), st.booleans())
def test_rewrites_keep_values_and_gradients(batch, channels, kernel, padding, stride, pool, bias, last):
    torch.manual_seed(0)
    layout = torch.channels_last if last else torch.contiguous_format
    # Whole numbers make ties in the pooling, where the gradient has to go to the first.
    images = torch.randint(-2, 3, (batch, channels, 9, 8)).double().contiguous(memory_format=layout).requires_grad_()
    weights = torch.randint(-2, 3, (2, channels, *kernel)).double().requires_grad_()
    biases = torch.ones(2, dtype=torch.float64, requires_grad=True)

    def step(images, weights, biases):
        convolved = F.conv2d(images, weights, biases if bias else None, stride, padding).relu()
        pooled, places = F.max_pool2d(convolved, pool, return_indices=True)
        flat = pooled.flatten(1)
        loss = F.linear(flat, flat.detach().repeat(70, 1).cos()).square().sum()
        return loss, places, *torch.autograd.grad(loss, [images, weights, biases], materialize_grads=True)

    rewritten = make_fx(step, decomposition_table=rewrites())(images, weights, biases)
    torch.testing.assert_close(rewritten(images, weights, biases), step(images, weights, biases))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "optimizer",
    [
        *(keras.optimizer(name, lr=0.02) for name in ("adam", "adamw", "nadam", "rmsprop", "adadelta")),
        keras.optimizer("sgd", momentum=0.9, clipnorm=0.1),
        partial(torch.optim.Adam, lr=0.02),
    ],
    ids=lambda optimizer: getattr(optimizer, "name", "torch adam"),
)
def test_optimizers_are_traced_faithfully(uncompiled, optimizer, device):
    assert both(device, optimizer=optimizer, model=lambda: net(keras.batch_norm(8), nn.Dropout())).paths != ["eager"]


class Branching(nn.Module):
    def __init__(self, peek):
        super().__init__()
        self.peek = peek

    def forward(self, x):
        return x * 2 if self.peek(x.detach().sum()) > 0 else x


class WarmingUp(nn.Module):
    """Nothing in its first steps' operations shows that it will change."""

    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * (2 if self.calls > 12 else 1)


class Remembering(nn.Module):
    last = 0

    def forward(self, x):
        output, self.last = x + self.last, x.detach().mean()
        return output


class MaxNorm(nn.Linear):
    def __init__(self):
        super().__init__(3, 1)

    def forward(self, x):
        self.weight.data = self.weight.data.renorm(2, 0, 0.1)
        return super().forward(x)


class WithUnusedHead(nn.Module):
    def forward(self, x):
        F.dropout(x)
        return F.dropout(x, training=self.training)


class Gambling(nn.Module):
    def forward(self, x):
        return x * (2 if random.random() < 0.1 else 1)


UNFAITHFUL = {
    "a branch": ({"model": lambda: net(Branching(lambda x: x))}, "reads tensor values"),
    "a branch through NumPy": ({"model": lambda: net(Branching(lambda x: x.cpu().numpy()))}, "reads tensor values"),
    "a step count": ({"model": lambda: net(WarmingUp())}, "state in Python"),
    "a tensor attribute": ({"model": lambda: net(Remembering())}, "state in Python"),
    "Python's generator": ({"model": lambda: net(Gambling())}, "state in Python"),
    "a mask": ({"loss": lambda out, y: (out - y)[y > -2].square().mean()}, "depend on the data"),
    "a rate by step": ({"optimizer": keras.optimizer("sgd", lr=lambda step: 0.1 / (1 + step // 9))}, "state in Python"),
    "weights rebound through .data": ({"model": MaxNorm}, "`.data`"),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("settings", "reason"), UNFAITHFUL.values(), ids=UNFAITHFUL)
def test_what_cannot_be_traced_runs_eagerly_and_says_so(settings, reason, device):
    outcome = both(device, **settings)
    assert outcome.paths == ["eager"] and len(outcome.notes) == 1 and reason in outcome.notes[0]


class Changing(nn.Sequential):
    """Calls `change` on itself as its second epoch starts, and leaves no other trace."""

    def __init__(self, change):
        super().__init__(*net(nn.Tanh(), nn.Dropout(0.3)))
        self[0].requires_grad_(False)
        self.change, self.strength = change, 0.0
        os.environ["EPOCHS_BEGUN"] = ""

    def train(self, mode=True):
        if mode:
            os.environ["EPOCHS_BEGUN"] += "."
            if os.environ["EPOCHS_BEGUN"] == "..":
                self.change(self)
        return super().train(mode)


CHANGES = {
    "thawing": lambda model: model.requires_grad_(),
    "a dropout rate": lambda model: setattr(model[2], "p", 0.8),
    "a penalty's weight": lambda model: setattr(model, "strength", 0.5),
    "a rebound weight": lambda model: setattr(model[3].weight, "data", model[3].weight.data * 3),
    "a gradient hook": lambda model: model[3].weight.register_hook(lambda gradient: -gradient),
    "a forward hook": lambda model: model[1].register_forward_hook(lambda layer, inputs, output: 2 * output),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_between_epochs_ends_the_fast_path(uncompiled, monkeypatch, change):
    monkeypatch.setenv("EPOCHS_BEGUN", "")
    outcome = both(model=lambda: Changing(change), penalty=lambda model: model.strength * model[3].weight.abs().sum())
    assert outcome.paths == ["compiled"] and "from epoch 2 on" in outcome.notes[0]


def test_a_weight_that_is_changed_in_place_stays_on_the_fast_path(uncompiled, monkeypatch):
    monkeypatch.setenv("EPOCHS_BEGUN", "")
    assert both(model=lambda: Changing(lambda model: model[3].weight.data.mul_(3)), batch_size=1).notes == []


def test_a_variable_of_an_imported_module_is_watched_too(uncompiled, monkeypatch, tmp_path):
    write(
        "warming.py",
        "calls = 0\ndef loss(a, b):\n    global calls; calls += 1\n    return (a - b).abs().mean() * min(calls, 9)",
    )
    monkeypatch.syspath_prepend(tmp_path)
    import warming

    def model():
        warming.calls = 0
        return net()

    assert "state in Python" in both(model=model, loss=warming.loss).notes[0]


@pytest.mark.parametrize("wrong", range(18))
def test_a_compilation_that_gets_one_tensor_wrong_is_not_used(monkeypatch, wrong):
    """Six weights, three buffers, and the first of the optimiser's tensors. Each in turn changes by 5% too much."""

    def library_for(graph, _):
        def faulty(arguments):
            before = arguments[wrong].clone()
            metrics = graph(*arguments)
            change = arguments[wrong] - before
            arguments[wrong].add_(0.05 * change if change.is_floating_point() else 1)
            return metrics

        return faulty

    monkeypatch.setattr("repro.accelerate.compiled.library_for", library_for)
    outcome = both(model=lambda: net(nn.Tanh(), keras.batch_norm(8)), optimizer=keras.optimizer("adam"), epochs=1)
    assert "does not agree" in outcome.notes[0]


@pytest.mark.parametrize("option", ["--eager", "--fast"])
def test_a_private_name_that_has_moved_means_eager_training(option):
    script = "import torch._prims_common as m; del m.suggest_memory_format; from repro.cli import console; console()"
    command = [sys.executable, "-c", script, "run", write("tiny.py", TINY), option]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0 and ("Ran eagerly" in finished.stdout) == (option == "--fast")


@pytest.mark.full
@pytest.mark.parametrize(("width", "same_sums"), [(8, True), (50_000, False)])
def test_the_numbers_do_not_depend_on_the_load(monkeypatch, width, same_sums):
    """With cores short, a compiled step goes to one thread, but only if that leaves every sum as it is."""

    def model():
        return nn.Sequential(nn.Linear(3, width), nn.Tanh(), nn.Dropout(), nn.Linear(width, 1))

    def final_loss(free_cores):
        def looks(finished):
            while not finished.wait(0.001):
                yield free_cores

        monkeypatch.setattr(threads, "_free_cores", looks)
        return repro.run(Experiment(fit), device="cpu", fast=True, threads=2).experiments[0].final["loss"]

    found = []
    check = compiled.is_same_on_one_thread
    monkeypatch.setattr(compiled, "is_same_on_one_thread", lambda *given: found.append(check(*given)) or found[-1])
    x = torch.linspace(0, 99, 150).sin().view(50, 3)
    optimizer = keras.optimizer("sgd", lr=1e-5)
    fit = Fit(model=model, data=(x, x.sum(1)), loss=keras.loss("mse"), optimizer=optimizer, batch_size=1, epochs=3)
    assert final_loss(free_cores=2) == final_loss(free_cores=1)
    assert found == [same_sums]


@pytest.mark.full
def test_a_random_draw_that_the_compiler_would_drop_keeps_it_eager():
    assert "does not agree" in both(model=lambda: net(WithUnusedHead())).notes[0]


def test_with_no_compiler_it_runs_eagerly(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path))
    assert "no C++ compiler" in both().notes[0]


def test_a_short_run_stays_eager_in_silence():
    outcome = repro.run(write("tiny.py", TINY))["tiny"]
    assert (outcome.paths, outcome.notes) == (["eager"], [])


@pytest.mark.full
def test_the_cache_never_serves_stale_code(monkeypatch, tmp_path):
    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path))
    changes = [
        {},
        {"model": lambda: net(nn.Sigmoid(), nn.Dropout(0.3))},
        {"loss": keras.loss("mae")},
        {"optimizer": keras.optimizer("sgd", lr=0.05, momentum=0.5)},
        {"optimizer": keras.optimizer("sgd", lr=0.05, momentum=0.6)},
        {"batch_size": 1},
    ]
    for count, change in enumerate(changes, 1):
        assert both(**change).paths == ["compiled"]
        assert len(list(tmp_path.glob("steps/*.so"))) == count
    monkeypatch.setattr(library, "_compile", pytest.fail)
    assert both().paths == ["compiled"]
    assert both(optimizer=keras.optimizer("sgd", lr=0.02)).paths == ["compiled"]  # the step reads its rate


@pytest.mark.full
@pytest.mark.parametrize("device", DEVICES)
def test_convolutions_batch_norm_and_adam_on_the_fast_path(device):
    def model():
        layers = nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout()
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(36, 3))

    data = torch.linspace(0, 900, 42 * 98).sin().view(42, 2, 7, 7), torch.arange(42) % 3
    assert both(device, model=model, data=data, loss=nn.CrossEntropyLoss(), optimizer=torch.optim.Adam).notes == []


@pytest.mark.full
def test_cold_warm_shared_and_damaged_caches_give_the_same_numbers(tmp_path):
    write("tiny.py", module(fit="epochs=2"))
    environment = os.environ | {"REPRO_CACHE_DIR": str(tmp_path / "cache")}
    launch = partial(start, "run", "tiny.py", "--fast", "--device", "cpu", "--threads", 1, "--json", env=environment)
    found = [finish(process).first for process in [launch(), launch()]]
    (built,) = Path("cache/steps").glob("*.so")
    built.write_bytes(built.read_bytes()[:5000])
    found.append(finish(launch()).first)
    assert all((run["paths"], run["final"]) == (["compiled"], found[0]["final"]) for run in found)


@pytest.mark.cuda
def test_a_cuda_graph_is_repeatable():
    first, second = both("cuda"), both("cuda")
    assert first.paths == ["cuda-graph"] and first.final == second.final
