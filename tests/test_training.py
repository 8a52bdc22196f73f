"""What tutorials do, through the public API."""

import math

import builder
import numpy as np
import pytest
import torch
from builder import STILL, X, Y, keras, module, unit
from conftest import TINY, write
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils.data import Dataset

import repro
from repro import Data, Keras
from repro.data.sources import Tensors
from repro.data.splits import Splits
from repro.experiment import catalogue
from repro.training.assembly import Assembly, Conditions


def outcome(**changes):
    return builder.outcome(builder.fit(**changes))


def test_plain_lists_of_whole_numbers_work_as_in_keras():
    assert outcome(data=([1, 2, 3], [2, 4, 6]), optimizer=STILL, predict=[2.5]).finals[-1].median == 2.5


def test_each_batch_counts_by_its_size():
    assert outcome(optimizer=STILL, batch_size=3).final["loss"] == pytest.approx((X + 1).square().mean().item())


def test_validation_takes_the_last_rows_and_the_test_set_comes_after():
    final = outcome(optimizer=STILL, data=Data((X, Y), test=(X[:1], Y[:1] + 3)), validation_split=0.25).final
    errors = (X + 1).square()
    assert final == pytest.approx(
        {"loss": errors[:7].mean().item(), "val_loss": errors[7:].mean().item(), "test_loss": 9}
    )


def test_the_penalty_is_in_every_loss_and_own_metrics_are_measured():
    final = outcome(
        optimizer=STILL,
        data=Data((X, X), validation=(X, X)),
        penalty=lambda model: 0.5 * model.weight.square().sum(),
        metrics={"size": lambda outputs, targets: outputs.abs()},
    ).final
    size = X.abs().mean().item()
    assert final == pytest.approx({"loss": 0.5, "val_loss": 0.5, "size": size, "val_size": size})


@pytest.mark.parametrize(
    ("loss", "model"),
    [
        (keras.loss("binary_crossentropy"), unit),
        (nn.BCEWithLogitsLoss(), unit),
        (nn.BCELoss(), lambda: nn.Sequential(unit(), nn.Sigmoid())),
    ],
)
def test_binary_accuracy(loss, model):
    assert outcome(model=model, data=(X, (X > 0.2).float()), loss=loss, optimizer=STILL).final[
        "accuracy"
    ] == pytest.approx(0.9)


def test_dropout_is_on_in_every_epoch_and_off_in_validation():
    found = outcome(model=lambda: nn.Sequential(unit(), nn.Dropout(1.0)), data=Data((X, X), test=(X, X)), epochs=2)
    assert [min(curve.median) > 0 for curve in found.curves] == [True, False]


@pytest.mark.parametrize(
    ("shuffle", "orders", "in_file_order"), [(True, 3, False), ("once", 1, False), (False, 1, True)]
)
def test_shuffling(shuffle, orders, in_file_order):
    seen = []
    outcome(loss=lambda out, y: (seen.extend(y.tolist()), out.mean())[1], shuffle=shuffle, batch_size=5, epochs=3)
    del seen[:-30]  # the check of the labels
    assert len({tuple(seen[start : start + 10]) for start in (0, 10, 20)}) == orders
    assert (seen[:10] == Y.tolist()) == in_file_order


def test_a_random_transform_is_drawn_anew_each_epoch():
    class Noisy(Dataset):
        def __len__(self):
            return 10

        def __getitem__(self, index):
            return X[index] + np.random.normal(), Y[index]

    assert len(set(outcome(data=Noisy(), optimizer=STILL, epochs=3).curves[0].median)) == 3


def test_a_model_that_views_its_images_still_trains():
    class Viewing(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Conv2d(2, 3, 3), nn.Linear(12, 1)

        def forward(self, x):
            return self.last(self.first(x).view(len(x), -1))

    assert math.isfinite(outcome(model=Viewing, data=(torch.ones(10, 2, 4, 4), Y)).final["loss"])


def test_a_seed_decides_the_numbers_and_the_callers_state_is_kept():
    file, state, threads = write("tiny.py", TINY), torch.get_rng_state(), torch.get_num_threads()
    first, again, other = (repro.run(file, seed=seed, threads=1)["tiny"].final for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state()) and torch.get_num_threads() == threads


def test_saved_weights_load_into_the_model():
    run = repro.run("manual_gradient", save_weights=True)
    assert torch.load(run.folder / "manual_gradient" / "seed-0.pt")["weight"].item() == pytest.approx(1)


@pytest.mark.parametrize("name", catalogue.built_in())
def test_a_step_keeps_everything_on_the_datas_device(name):
    """Fake tensors refuse to mix devices, as real ones on a GPU do."""
    for fit in catalogue.load(catalogue.built_in()[name]).experiment.fits:
        data = Splits.of(fit.data, torch.device("cpu"))
        rows = data.train.preview[:2].to(torch.device("meta"))
        step = Assembly(fit, Splits(Tensors(rows), scale=data.scale), 0, Conditions()).step
        with FakeTensorMode(allow_non_fake_inputs=True):
            row = step.measure(rows)
        assert row.is_meta and step(*rows.tensors()).is_meta
        assert all(tensor.is_meta for tensor in step.state() if tensor.dim())


@pytest.mark.cuda
def test_cuda_is_the_default_and_is_true_float32():
    def error(outputs, targets):
        kernel = torch.randn(64, 64, 3, 3, device=outputs.device)
        convolved, product = nn.functional.conv2d(kernel, kernel), kernel.flatten(1) @ kernel.flatten(1).T
        exact = kernel.flatten(1).double() @ kernel.flatten(1).double().T
        return torch.maximum((convolved[..., 0, 0] - exact).abs().max(), (product - exact).abs().max())

    found = outcome(metrics={"error": error})
    assert found.hardware == torch.cuda.get_device_name() and found.final["error"] < 2e-3  # TF32 gives about 5e-2


def test_an_error_points_at_the_users_line(cli):
    write("loading.py", module(top="three"))
    write("training.py", module(inputs="1 / 0"))
    write("syntax.py", "\n\nexperiment = (")
    assert "loading.py:5: NameError" in cli("run", "loading.py").err
    assert "syntax.py:3: SyntaxError" in cli("run", "syntax.py").err
    assert "training.py:9: ZeroDivisionError" in cli("run", "training.py").out


def test_a_schedule_sees_the_rate_before_its_decay():
    """The gradient is 1, so the weight falls by the rate of each step."""
    found = outcome(
        loss=lambda outputs, targets: outputs.mean(),
        data=(torch.ones(2, 1), torch.ones(2)),
        optimizer=Keras("tf-2.0").optimizer("sgd", lr=0.1, decay=1.0),
        schedule=lambda epoch, lr: lr / 2,
        watch={"weight": lambda model: model.weight},
        batch_size=1,
        epochs=2,
    )
    assert found.final["weight"] == pytest.approx(1 - 0.05 / 1 - 0.05 / 2 - 0.025 / 3 - 0.025 / 4)


def test_each_weight_counts_once_in_the_layer_table():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain, self.inner = nn.Parameter(torch.ones(1)), nn.Linear(1, 4)
            self.attention, self.out, self.tied = nn.MultiheadAttention(4, 1), nn.Linear(4, 1), nn.Linear(4, 1)
            self.tied.weight = self.out.weight

        def forward(self, x):
            x = self.inner(x)
            x = self.attention(x, x, x)[0]
            return self.gain * self.out(x) + self.tied(x) + self.out(x)

    counts = [(layer.name, layer.params) for layer in outcome(model=Scaled).layers]
    assert counts == [("inner", 8), ("attention", 80), ("out", 5), ("tied", 1), ("out #4", 0), ("model", 1)]


@pytest.mark.parametrize(("side", "largest_batch"), [(8, 30), (512, 4)])
def test_large_images_are_evaluated_in_batches_no_larger_than_trainings(side, largest_batch):
    sizes = set()

    def model():
        layers = nn.Sequential(nn.Conv2d(1, 32, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 2))
        layers.register_forward_pre_hook(lambda _, inputs: sizes.add(len(inputs[0])))
        return layers

    images, labels = torch.zeros(30, 1, side, side, dtype=torch.uint8), torch.arange(30) % 2
    data = Data((images[:4], labels[:4]), validation=(images, labels))
    outcome(model=model, data=data, loss=nn.CrossEntropyLoss(), batch_size=4)
    assert max(sizes) == largest_batch
