"""Each fix is applied to a wrong port. The result must train, be free of the finding, and keep what the user set."""

import json
import math
import re
from pathlib import Path

import pytest
import torch
from conftest import write
from torch import nn

import repro
from repro.diagnosis.probe import Probe
from repro.experiment import catalogue

PORT = """
import dataclasses
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn, optim

from repro import Data, Experiment, Fit, Keras, References

{name} = Keras("{release}")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(4, 8), nn.Linear(8, 3)
        {init}

    def forward(self, x):
        {forward}


def data():
    x = torch.randn(320, 4)
    y = x[:, :3].argmax(1)
    {data}
    # data
    return {splits}


def model():
    model = {model}
    # model
    return {start}


fit = Fit(model=model, data=data, loss={loss}, optimizer={optimizer}, epochs=3)
fit = dataclasses.replace(fit, {settings})
# fit
experiment = Experiment(fit, references=References.beside(__file__), keras={name}, deterministic={deterministic})
"""
RIGHT = {
    "name": "keras",
    "release": "3",
    "init": "pass",
    "forward": "return self.out(self.hidden(x).relu())",
    "data": "pass",
    "splits": "x, y",
    "model": "Net()",
    "start": "keras.initialised(model)",
    "loss": 'keras.loss("sparse_categorical_crossentropy")',
    "optimizer": 'keras.optimizer("adam")',
    "settings": "",
    "deterministic": False,
}
REGRESSION = {"data": "y = x.sum(1)", "model": "nn.Sequential(nn.Linear(4, 1))", "loss": 'keras.loss("mse")'}
SEQUENCES = {"data": "x = x.reshape(-1, 4, 1).repeat(1, 1, 4)"}
PIXELS = {"model": "nn.Sequential(nn.Linear(64, 3))"}
PATH = Path("port.py")


def port(references=None, **parts):
    references = {"format": 1, "figures": printed(val_accuracy=[0.5]), **(references or {})}
    write("port.references.json", json.dumps(references))
    return write(PATH, PORT.format(**RIGHT | parts))


def printed(**curves):
    return [
        {"metric": metric, "text": str(value), "epoch": epoch}
        for metric, values in curves.items()
        for epoch, value in enumerate(values, 1)
    ]


def stack(*layers):
    return f"nn.Sequential(nn.Linear(4, 8), {', '.join(layers)})"


def everything():
    explanation = repro.explain(PATH)
    return explanation.findings + explanation.doubts


def probed():
    (loaded,) = catalogue.load_all([PATH])
    return Probe(loaded.experiment, 1)


def applied(fix, text):
    """The port's text after doing what a fix says, where the fix is code or names the arguments to change."""
    if re.match(r"\w+=", fix):
        return text.replace("# fit", f"fit = dataclasses.replace(fit, {fix})\n# fit")
    if re.match(r"[xy] = ", fix):
        return text.replace("# data", f"{fix}\n    # data")
    if decay := re.fullmatch(r"remove weight_decay from \w+, and add (penalty=.*)", fix):
        return applied(decay[1], re.sub(r", weight_decay=[\d.]+", "", text))
    if argument := re.fullmatch(r"in port.py:(\d+), give \w+ (.*)", fix):
        lines = text.splitlines()
        index = int(argument[1]) - 1
        lines[index] = f"{lines[index].removesuffix(')')}, {argument[2]})"
        return "\n".join(lines)
    if arguments := re.fullmatch(r"give (\w+) (.*)", fix):
        return re.sub(rf"(optim.{arguments[1]}\b.*?)\), epochs", rf"\1, {arguments[2]}), epochs", text)
    return text.replace("# model", "\n    ".join([*fix.splitlines(), "# model"]))


def fixed(kind, *, sure=True, words=None, edit=None):
    """Apply the fix of the port's one finding. A fix in `words` is carried out by `edit`, the old and the new text."""
    (finding,) = everything()
    assert (finding.kind, finding.sure) == (kind, sure)
    text = PATH.read_text()
    if words:
        old, new = edit
        assert words in finding.fix and old in text
        if place := re.match(r"in port.py:(\d+)", finding.fix):
            assert old in text.splitlines()[int(place[1]) - 1]
        PATH.write_text(text.replace(old, new))
    else:
        PATH.write_text(applied(finding.fix, text))
    assert everything() == []
    probe = probed()
    assert all(map(math.isfinite, probe.first_losses()))
    return probe


# The optimiser


@pytest.mark.parametrize(
    ("optimizer", "kept"),
    [
        ("optim.RMSprop", {"lr": 0.001, "rho": 0.9, "epsilon": 1e-7}),
        ("partial(optim.RMSprop, eps=1e-4, momentum=0.5)", {"epsilon": 1e-4, "momentum": 0.5, "rho": 0.9}),
        ("lambda weights: optim.RMSprop(weights, 0.01, eps=1e-8)", {"lr": 0.01, "epsilon": 1e-8, "rho": 0.9}),
        ("partial(optim.Adam, lr=0.002, betas=(0.5, 0.99))", {"lr": 0.002, "beta_1": 0.5, "beta_2": 0.99}),
        ("partial(optim.SGD, momentum=0.9, nesterov=True)", {"lr": 0.01, "momentum": 0.9, "nesterov": True}),
        ("partial(optim.Adadelta, lr=0.5)", {"lr": 0.5, "rho": 0.95}),
        ("partial(optim.AdamW, weight_decay=0.05)", {"weight_decay": 0.05, "epsilon": 1e-7}),
        ("partial(optim.AdamW, weight_decay=0)", {"weight_decay": 0}),
        ("partial(optim.Adagrad, initial_accumulator_value=0)", {"lr": 0.001, "initial_accumulator_value": 0}),
    ],
)
def test_torchs_defaults_give_way_and_the_users_settings_stay(optimizer, kept):
    port(optimizer=optimizer)
    assert fixed("optimizer-defaults").fit.optimizer.settings.items() >= kept.items()


def test_a_setting_that_keras_optimizer_lacks_keeps_torchs_class():
    port(optimizer="partial(optim.RMSprop, centered=True)")
    group = fixed("optimizer-defaults").optimizer.param_groups[0]
    assert (group["centered"], group["alpha"], group["lr"]) == (True, 0.9, 0.001)


def test_parameter_groups_stay():
    port(optimizer="lambda weights: optim.Adam([{'params': [weight], 'lr': 0.02} for weight in weights])")
    groups = fixed("optimizer-defaults").optimizer.param_groups
    assert [(group["lr"], group["eps"]) for group in groups] == [(0.02, 1e-7)] * 4


def test_a_port_without_a_variable_called_keras():
    port(name="release", start="release.initialised(model)", loss="nn.CrossEntropyLoss()", optimizer="optim.Adam")
    assert fixed("optimizer-defaults").fit.optimizer.name == "adam"


@pytest.mark.parametrize("optimizer", ["optim.Adam", "optim.RMSprop, alpha=0.8"])
def test_another_formula(optimizer):
    tiny_gradients = {"data": "x = x / 1000; y = x.sum(1)", "model": "nn.Linear(4, 1, bias=False)"}
    port(**REGRESSION | tiny_gradients, optimizer=f"partial({optimizer}, lr=0.05, eps=2e-7)")
    assert fixed("optimizer-formula").fit.optimizer.settings.items() >= {"lr": 0.05, "epsilon": 2e-7}.items()


@pytest.mark.parametrize(("momentum", "sure"), [(0.9, True), (0, False)])
def test_weight_decay_becomes_a_penalty_on_the_real_layers(momentum, sure):
    model = "nn.Sequential(nn.Flatten(), Net())"
    port(model=model, optimizer=f"partial(optim.SGD, lr=0.1, momentum={momentum}, weight_decay=0.002)")
    probe = fixed("weight-decay", sure=sure)
    net = probe.model[1]
    squares = net.hidden.weight.square().sum() + net.out.weight.square().sum()
    assert torch.allclose(probe.fit.penalty(probe.model), 0.002 * squares)
    assert probe.optimizer.param_groups[0]["momentum"] == momentum


def test_adadelta_at_the_rate_that_explains_the_printed_loss():
    optimizer = 'keras.optimizer("adadelta", rho=0.9, epsilon=1e-3)'
    port(optimizer=optimizer)
    source_loss = round(probed().first_epoch_loss(lr=1.0), 2)
    port({"figures": printed(loss=[source_loss])}, optimizer=optimizer)
    settings = fixed("adadelta-rate", sure=False).fit.optimizer.settings
    assert settings.items() >= {"lr": 1.0, "rho": 0.9, "epsilon": 1e-3}.items()


def test_another_releases_optimiser():
    port(optimizer='Keras("2.1").optimizer("nadam", epsilon=1e-4)')
    optimizer = fixed("release", sure=False).fit.optimizer
    assert optimizer.keras.release == "3" and optimizer.settings.items() >= {"lr": 0.002, "epsilon": 1e-4}.items()


def test_divergence():
    port(**REGRESSION, optimizer='keras.optimizer("sgd", lr=5.0)')
    fixed("divergence", words="learning rate", edit=("lr=5.0", "lr=0.05"))


# The loss


@pytest.mark.parametrize("loss", ["nn.L1Loss()", "nn.HuberLoss(delta=0.3)", "lambda a, b: (a - b).abs().mean()"])
def test_broadcasting_ends_and_the_loss_stays(loss):
    port(**REGRESSION | {"loss": loss})
    probe = fixed("broadcast")
    assert torch.equal(probe.fit.loss(probe.outputs, probe.targets), eval(loss)(probe.outputs, probe.targets))
    assert probe.targets.shape == probe.outputs.shape


def test_a_summed_loss_is_sure_where_the_source_printed_a_mean():
    port({"figures": printed(loss=[1.1])}, loss='nn.CrossEntropyLoss(reduction="sum", label_smoothing=0.1)')
    loss = fixed("summed-loss").fit.loss
    assert (loss.reduction, loss.label_smoothing) == ("mean", 0.1)


def test_a_summed_loss_is_a_doubt_where_the_source_printed_none():
    port(loss='lambda outputs, targets: F.cross_entropy(outputs, targets, reduction="sum")')
    fixed("summed-loss", sure=False, words="divide the loss by len(targets)", edit=('"sum")', '"sum") / len(targets)'))


def test_the_loss_that_the_source_also_printed_as_a_metric():
    port({"figures": printed(loss=[1.5, 1.4, 1.3], mae=[1.5, 1.4, 1.3])}, **REGRESSION)
    assert fixed("other-loss").fit.loss.name == "mean_absolute_error"


def test_class_weights():
    port(loss="nn.CrossEntropyLoss(torch.tensor([1, 4, 0.1]))")
    loss = fixed("class-weights", sure=False).fit.loss
    logits, labels = torch.zeros(2, 3), torch.tensor([1, 2])
    assert loss(logits, labels).item() == pytest.approx(math.log(3) * 4.1 / 2)
    with torch.no_grad():
        assert loss(logits, labels).item() == pytest.approx(math.log(3))


def test_the_clipping_of_keras_2_1():
    port(release="2.1", loss="nn.CrossEntropyLoss()")
    assert fixed("cross-entropy", sure=False).fit.loss.name == "sparse_categorical_crossentropy"


@pytest.mark.parametrize(
    ("activation", "kind"),
    [
        ("nn.Softmax(1)", "softmax-twice"),
        *((name, "activation-on-logits") for name in ("nn.ReLU(True)", "nn.Tanh()", "nn.Sigmoid()")),
    ],
)
def test_an_activation_layer_on_the_logits(activation, kind):
    port(model=stack("nn.ReLU()", "nn.Linear(8, 3)", activation, "nn.Flatten()"))
    assert isinstance(fixed(kind).model[1], nn.ReLU)


def test_the_sigmoid_twice():
    port(
        data="y = x[:, 0] > 0", model=stack("nn.Linear(8, 1)", "nn.Sigmoid()"), loss='keras.loss("binary_crossentropy")'
    )
    fixed("sigmoid-twice")


def test_an_activation_layer_that_is_also_used_earlier_stays():
    port(init="self.relu = nn.ReLU()", forward="x = self.out(self.relu(self.hidden(x)))\n        return self.relu(x)")
    fixed("activation-on-logits", words="remove the last relu", edit=("return self.relu(x)", "return x"))


def test_an_activation_is_a_doubt_under_from_logits():
    loss = 'keras.loss("sparse_categorical_crossentropy", from_logits=True)'
    port(model=stack("nn.Linear(8, 3)", "nn.Softmax(1)"), loss=loss)
    assert fixed("softmax-twice", sure=False).fit.loss.from_logits


@pytest.mark.parametrize("last", ["nn.Softmax(1)", "nn.Flatten()"])
def test_nll_loss_without_logarithms(last):
    port(model=stack("nn.Linear(8, 3)", last), loss="nn.NLLLoss(ignore_index=2)")
    assert fixed("no-logarithm").fit.loss.ignore_index == 2


# Evaluation


@pytest.mark.parametrize(
    ("layer", "call"),
    [
        ("nn.GRU(4, 8)", "self.mix(x)[0]"),
        ("nn.TransformerEncoderLayer(4, 2, 8, layer_norm_eps=1e-3)", "self.hidden(self.mix(x))"),
    ],
)
def test_batch_first(layer, call):
    hidden = "; del self.hidden" if "GRU" in layer else ""
    port(**SEQUENCES, init=f"self.mix = {layer}{hidden}", forward=f"return self.out({call}[:, -1])")
    fixed("mixed-samples")


def test_a_softmax_over_the_batch():
    port(model=stack("nn.Softmax(0)", "nn.Linear(8, 3)"))
    assert fixed("mixed-samples").model[1].dim == -1


def test_a_view_in_place_of_a_transpose():
    port(**SEQUENCES, forward="x = x.view(4, -1, 4)\n        return self.out(self.hidden(x[-1]))")
    fixed("mixed-samples", words="transpose", edit=("x.view(4, -1, 4)", "x.transpose(0, 1)"))


def test_a_mean_over_the_batch_is_a_doubt():
    port(forward="return self.out(self.hidden(x - x.mean(0)))")
    fixed("mixed-samples", sure=False, words="take no mean", edit=(" - x.mean(0)", ""))


def test_functional_dropout():
    port(forward="x = F.dropout(self.hidden(x), 0.3)\n        return self.out(x)")
    dropout = next(call for call in fixed("random-evaluation").model_trace.calls if call.name == "dropout")
    assert dropout.options["p"] == 0.3


def test_dropout_in_a_plain_list():
    port(init="self.drops = [nn.Dropout(0.3)]", forward="return self.out(self.drops[0](self.hidden(x)))")
    assert fixed("random-evaluation").model.drops[0].p == 0.3


def test_dropout_built_in_forward():
    port(init="self.drop = nn.Dropout()", forward="return self.out(nn.Dropout(0.5)(self.hidden(x)))")
    fixed("random-evaluation", words="built in __init__", edit=("nn.Dropout(0.5)", "self.drop"))


@pytest.mark.parametrize(
    ("sampling", "words", "edit"),
    [
        ("F.dropout(x, training=True)", "training=self.training", ("training=True", "training=self.training")),
        (
            "x + torch.randn_like(x)",
            "only if self.training",
            ("randn_like(x)", "randn_like(x) if self.training else x"),
        ),
    ],
)
def test_sampling_on_purpose_is_a_doubt(sampling, words, edit):
    port(forward=f"return self.out(self.hidden({sampling}))")
    fixed("random-evaluation", sure=False, words=words, edit=edit)


# The weights


@pytest.mark.parametrize(
    ("value", "use"),
    [
        ("[nn.Linear(8, 8)]", "self.extra[0](x)"),
        ("{'a': nn.Linear(8, 8)}", "self.extra['a'](x)"),
        ("(nn.Parameter(torch.ones(8)),)", "self.extra[0] * x"),
        ("torch.ones(8, requires_grad=True)", "self.extra * x"),
        ("nn.Parameter(torch.ones(8)) + 1", "self.extra * x"),
    ],
)
def test_weights_that_are_missing_from_parameters(value, use):
    port(
        {"facts": [{"name": "total params", "text": "139" if "Linear" in value else "75"}]},
        model="nn.Sequential(Net())",
        init=f"self.extra = {value}",
        forward=f"x = self.hidden(x)\n        return self.out({use})",
    )
    assert fixed("unregistered-weights").weights_without_gradient == []


def test_a_model_with_all_its_layers_in_a_list():
    init = "self.layers = [self.hidden, self.out]; del self.hidden, self.out"
    port(init=init, forward="return self.layers[1](self.layers[0](x))")
    assert len(list(fixed("unregistered-weights").model.parameters())) == 4


def test_a_layer_built_in_forward():
    port(
        forward="x = nn.Linear(8, 8)(self.hidden(x))\n        return self.out(x)", init="self.middle = nn.Linear(8, 8)"
    )
    fixed("outside-layer", words="call a Linear that is built in __init__", edit=("nn.Linear(8, 8)(", "self.middle("))


@pytest.mark.parametrize(("facts", "sure"), [([], False), ([{"name": "trainable params", "text": "67"}], True)])
def test_weights_that_the_optimiser_does_not_get(facts, sure):
    port({"facts": facts}, optimizer="lambda weights: optim.SGD(list(weights)[2:], 0.1)")
    assert "model.hidden.weight and model.hidden.bias" in everything()[0].evidence
    fixed("not-optimised", sure=sure, words="all the parameters", edit=("[2:]", ""))


@pytest.mark.parametrize(
    ("outputs", "sure"), [("self.out(self.hidden(x).detach())", False), ("self.out(self.hidden(x)).detach()", True)]
)
def test_weights_that_are_cut_off_from_the_gradient(outputs, sure):
    port(forward=f"return {outputs}")
    fixed("no-gradient", sure=sure, words="remove .detach()", edit=(".detach()", ""))


def test_torchs_initialisers():
    port(start="model")
    assert not fixed("initialisers").model.out.bias.any()


def test_the_users_own_starting_weights_stay():
    port(start="model", init="nn.init.constant_(self.hidden.weight, 0.25)")
    model = fixed("initialisers").model
    assert model.hidden.weight.eq(0.25).all() and not model.hidden.bias.any() and not model.out.bias.any()


def test_a_random_start():
    port(deterministic=True)
    fixed("random-start", words="remove deterministic=True", edit=(", deterministic=True", ""))


# The layers


@pytest.mark.parametrize(
    ("layer", "kind", "sure", "settings"),
    [
        ("nn.BatchNorm1d(8, affine=False)", "batch-norm", True, {"momentum": 0.01, "eps": 1e-3, "affine": False}),
        ("nn.BatchNorm1d(8, eps=2e-5, momentum=0.9)", "batch-norm", False, {"momentum": 0.1, "eps": 2e-5}),
        ("nn.BatchNorm1d(8, eps=2e-5, momentum=None)", "batch-norm", True, {"momentum": 0.01, "eps": 2e-5}),
        ("nn.BatchNorm1d(8, momentum=0.2)", "batch-norm", False, {"momentum": 0.2, "eps": 1e-3}),
        ("nn.LayerNorm(8)", "layer-defaults", False, {"eps": 1e-3}),
        ("nn.LeakyReLU()", "layer-defaults", False, {"negative_slope": 0.3}),
    ],
)
def test_a_layers_settings(layer, kind, sure, settings):
    port(model=stack(layer, "nn.Linear(8, 3)"))
    assert vars(fixed(kind, sure=sure).model[1]).items() >= settings.items()


def test_another_parameter_count():
    port({"facts": [{"name": "total params", "text": "67"}]}, model=stack("nn.Linear(8, 3, bias=False)"))
    fixed("structure", words="total params: 67", edit=(", bias=False", ""))


# The data


def test_unscaled_pixels():
    port(**PIXELS, data="x = torch.randint(256, (320, 64)).float()")
    fixed("unscaled-pixels", sure=False)


def test_pixels_scaled_twice():
    port(**PIXELS, data="x = torch.rand(320, 64) / 255")
    fixed("pixels-scaled-twice", words="remove one division by 255", edit=(" / 255", ""))


def test_labels_that_lost_their_inputs():
    port(splits="Data((x[torch.randperm(160)], y[:160]), validation=(x[160:], y[160:]))")
    fixed("unrelated-labels", sure=False, words="same permutation", edit=("torch.randperm(160)", ":160"))


@pytest.mark.parametrize("settings", ["", "validation_split=0.1"])
def test_other_samples(settings):
    port({"train_samples": 240}, settings=settings)
    assert fixed("samples").fit.validation_split == 0.25


def test_other_samples_beside_a_validation_set():
    port({"train_samples": 150}, splits="Data((x[:200], y[:200]), validation=(x[200:], y[200:]))")
    fixed("samples", words="train on the source's 150 rows", edit=(":200", ":150"))


def test_other_steps():
    port({"steps_per_epoch": 5})
    assert fixed("steps").fit.batch_size == 64


def test_too_few_epochs():
    port({"figures": printed(accuracy=[0.5] * 7)})
    assert fixed("epochs").fit.epochs == 7


# Right ports


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"model": stack("nn.BatchNorm1d(8, momentum=0.1, eps=1e-3)", "nn.Linear(8, 3)")},
        {"model": stack("nn.BatchNorm1d(8, 1e-5, 0.1)", "nn.LeakyReLU(0.01)", "nn.Linear(8, 3)")},
        {"model": stack("keras.batch_norm(8, momentum=0.1)", "nn.Dropout()", "nn.Linear(8, 3)")},
        {"model": stack("nn.Linear(8, 3)", "nn.LogSoftmax(1)"), "loss": "nn.NLLLoss()"},
        {"model": stack("nn.Linear(8, 3)", "nn.Softmax(1)"), "loss": "lambda p, y: F.cross_entropy(p.log(), y)"},
        {"model": stack("nn.utils.parametrizations.weight_norm(keras.initialised(nn.Linear(8, 3)))")},
        {"optimizer": "lambda weights: optim.SGD(weights, 0.001)"},
        {"optimizer": "partial(optim.Adam, eps=1e-7)"},
        {"optimizer": "partial(optim.Adadelta, lr=0.5, rho=0.9, eps=1e-6)"},
        {"optimizer": 'keras.optimizer("sgd", lr=lambda step: 0.1 / (1 + step), weight_decay=0.01)'},
        {"init": "self.order = [self.hidden, self.out]; self.mask = torch.ones(8)"},
        {"init": "self.hidden.requires_grad_(False)"},
        {"forward": "return self.out(F.dropout(self.hidden(x), 0.3, self.training))"},
        {**REGRESSION, "loss": "lambda outputs, targets: (outputs[:, 0] - targets).square().mean()"},
        {**REGRESSION, "model": "nn.Sequential(nn.Linear(4, 1), nn.Sigmoid())"},
        {
            **SEQUENCES,
            "init": "self.hidden = nn.GRU(4, 8)",
            "forward": "return self.out(self.hidden(x.transpose(0, 1))[1][0])",
        },
        {"loss": 'nn.CrossEntropyLoss(reduction="sum")', "references": {"figures": printed(loss=[36.0])}},
        {  # Glorot's bound for a wide layer is close to torch's
            "model": "nn.Linear(4, 25, bias=False)",
            "start": "(nn.init.xavier_uniform_(model.weight), model)[1]",
        },
    ],
    ids=str,
)
def test_a_right_port_is_left_alone(parts):
    port(**parts)
    assert everything() == []


def test_a_doubt_is_shown_apart_and_does_not_fail(cli):
    port(optimizer='keras.optimizer("adadelta", learning_rate=1.0)')
    explained = cli("explain", PATH)
    assert explained.status == 0 and "Check these against the source" in explained.out
    assert "right only if the source passes it" in explained.words
    document = cli("explain", PATH, "--json").json
    assert document["findings"] == [] and [doubt["kind"] for doubt in document["doubts"]] == ["adadelta-rate"]
