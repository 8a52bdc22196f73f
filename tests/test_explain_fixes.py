"""Each fix is applied to a wrong port. The result must train, be free of the finding, and keep what the user set."""

import copy
import linecache
import math
import re
from dataclasses import dataclass, field, replace
from functools import partial

import builder
import pytest
import torch
import torch.nn.functional as F
from conftest import write
from torch import nn, optim

import repro
from repro import Data, Experiment, Keras, References
from repro.diagnosis.probe import probes_of
from repro.experiment.references import Fact, Figure

keras = Keras("3")
X = torch.randn(320, 4, generator=torch.Generator().manual_seed(0))
Y = X[:, :3].argmax(1)
SEQUENCES = X.reshape(-1, 4, 1).repeat(1, 1, 4), Y
PIXELS = torch.randint(256, (320, 64), generator=torch.Generator().manual_seed(0)).float()
REGRESSION = {"data": (X, X.sum(1)), "layers": lambda: nn.Sequential(nn.Linear(4, 1)), "loss": keras.loss("mse")}


class Net(nn.Module):
    def __init__(self, forward=lambda net, x: net.out(net.hidden(x).relu()), **parts):
        super().__init__()
        self.hidden, self.out, self.run = nn.Linear(4, 8), nn.Linear(8, 3), forward
        for name, make in parts.items():
            setattr(self, name, make())

    def forward(self, x):
        return self.run(self, x)


def net(*forward, **parts):
    return partial(Net, *forward, **parts)


def stack(*layers):
    return lambda: nn.Sequential(nn.Linear(4, 8), *copy.deepcopy(layers))


def printed(**curves):
    figures = [
        Figure(metric, str(value), epoch=epoch)
        for metric, values in curves.items()
        for epoch, value in enumerate(values, 1)
    ]
    return References(figures=figures)


def counted(name, count):
    return References(facts=[Fact(name, str(count))])


def namespace(**names):
    """What the code of a fix may use."""
    return {"torch": torch, "nn": nn, "Keras": Keras, "keras": keras, **names}


@dataclass(frozen=True)
class Port:
    layers: object = Net
    initialised: bool = True
    statements: str = ""  # of a fix, about `model`
    references: References = field(default_factory=lambda: printed(val_accuracy=[0.5]))
    release: Keras = keras
    deterministic: bool = False
    arguments: dict = field(default_factory=dict)

    def changed(self, **changes):
        own = {name: changes.pop(name) for name in vars(self) if name in changes}
        return replace(self, **own, arguments=self.arguments | changes)

    def model(self):
        model = self.layers()
        exec(self.statements.replace("return ", ""), namespace(model=model))
        return keras.initialised(model) if self.initialised else model

    @property
    def experiment(self):
        fit = builder.fit(model=self.model, **self.arguments)
        return Experiment(fit, references=self.references, keras=self.release, deterministic=self.deterministic)

    @property
    def probe(self):
        return probes_of(self.experiment)[0]

    @property
    def findings(self):
        explanation = repro.explain(self.experiment)
        return explanation.findings + explanation.doubts

    def applied(self, fix):
        """The port after a fix that is code, or that names the arguments to change."""
        if re.match(r"\w+=", fix):
            return self.changed(**eval(f"dict({fix})", namespace()))
        if re.match(r"[xy] = ", fix):
            data = dict(zip("xy", self.arguments["data"], strict=True))
            exec(fix, {}, data)
            return self.changed(data=(data["x"], data["y"]))
        if given := re.fullmatch(r"give \w+ (.*)", fix):
            return self.changed(optimizer=partial(self.arguments["optimizer"], **eval(f"dict({given[1]})")))
        if fix.startswith("# First remove weight_decay"):
            return self.changed(optimizer=partial(self.arguments["optimizer"], weight_decay=0), statements=fix)
        return self.changed(statements=fix)

    def fixed(self, kind, *, sure=True, words=None, line=None, **by_hand):
        """Apply the fix of the one finding. A fix in `words` is carried out `by_hand`, and points to `line`."""
        (finding,) = self.findings
        assert (finding.kind, finding.sure) == (kind, sure)
        if line:
            assert line in linecache.getline(__file__, int(re.match(r"in test_explain_fixes.py:(\d+)", finding.fix)[1]))
        if words:
            assert words in finding.fix
        right = self.changed(**by_hand) if words else self.applied(finding.fix)
        assert right.findings == []
        probe = right.probe
        assert all(map(math.isfinite, probe.first_losses()))
        return probe


def port(**changes):
    loss = keras.loss("sparse_categorical_crossentropy")
    return Port().changed(data=(X, Y), loss=loss, optimizer=keras.optimizer("adam"), epochs=3).changed(**changes)


# The optimiser


@pytest.mark.parametrize(
    ("optimizer", "kept"),
    [
        (optim.RMSprop, {"lr": 0.001, "rho": 0.9, "epsilon": 1e-7}),
        (partial(optim.RMSprop, eps=1e-4, momentum=0.5), {"epsilon": 1e-4, "momentum": 0.5, "rho": 0.9}),
        (lambda weights: optim.RMSprop(weights, 0.01, eps=1e-8), {"lr": 0.01, "epsilon": 1e-8, "rho": 0.9}),
        (lambda weights: optim.RMSprop([{"params": weights, "lr": 0.01}]), {"lr": 0.01, "rho": 0.9}),
        (partial(optim.Adam, lr=0.002, betas=(0.5, 0.99)), {"lr": 0.002, "beta_1": 0.5, "beta_2": 0.99}),
        (partial(optim.SGD, momentum=0.9, nesterov=True), {"lr": 0.01, "momentum": 0.9, "nesterov": True}),
        (partial(optim.Adadelta, lr=0.5), {"lr": 0.5, "rho": 0.95}),
        (partial(optim.AdamW, weight_decay=0.05), {"weight_decay": 0.05, "epsilon": 1e-7}),
        (partial(optim.AdamW, weight_decay=0), {"weight_decay": 0}),
        (partial(optim.Adagrad, initial_accumulator_value=0), {"lr": 0.001, "initial_accumulator_value": 0}),
    ],
)
def test_torchs_defaults_give_way_and_the_users_settings_stay(optimizer, kept):
    assert port(optimizer=optimizer).fixed("optimizer-defaults").fit.optimizer.settings.items() >= kept.items()


def test_a_setting_that_keras_optimizer_lacks_keeps_torchs_class():
    group = port(optimizer=partial(optim.RMSprop, maximize=True)).fixed("optimizer-defaults").optimizer.param_groups[0]
    assert (group["maximize"], group["alpha"], group["lr"]) == (True, 0.9, 0.001)


def test_only_the_parameter_group_without_a_rate_gets_keras_default():
    def in_groups(weights, **settings):
        first, *others = weights
        return optim.SGD([{"params": [first], "lr": 0.001}, {"params": others}], **settings)

    groups = port(optimizer=in_groups).fixed("optimizer-defaults").optimizer.param_groups
    assert [group["lr"] for group in groups] == [0.001, 0.01]


def test_a_fix_names_the_release_where_no_variable_does():
    wrong = port(release=Keras("2.15"), loss=nn.CrossEntropyLoss(), optimizer=optim.Adam)
    assert wrong.findings[0].fix == 'optimizer=Keras("2.15").optimizer("adam")'


@pytest.mark.parametrize("optimizer", [optim.Adam, partial(optim.RMSprop, alpha=0.8)])
def test_another_formula(optimizer):
    tiny_gradients = {"data": (X / 1000, X.sum(1) / 1000), "layers": lambda: nn.Linear(4, 1, bias=False)}
    wrong = port(**REGRESSION | tiny_gradients, optimizer=partial(optimizer, lr=0.05, eps=2e-7))
    assert wrong.fixed("optimizer-formula").fit.optimizer.settings.items() >= {"lr": 0.05, "epsilon": 2e-7}.items()


@pytest.mark.parametrize(("momentum", "sure"), [(0.9, True), (0, False)])
def test_weight_decay_becomes_a_regulariser_on_the_real_layers(momentum, sure):
    optimizer = partial(optim.SGD, lr=0.1, momentum=momentum, weight_decay=0.002)
    probe = port(layers=lambda: nn.Sequential(nn.Flatten(), Net()), optimizer=optimizer).fixed(
        "weight-decay", sure=sure
    )
    inner = probe.model[1]
    squares = inner.hidden.weight.square().sum() + inner.out.weight.square().sum()
    with probe.assembly.rules.in_force():
        outputs, (loss,) = probe.assembly.step.forward(probe.batch, training=True)
    assert torch.allclose(loss, F.cross_entropy(outputs, probe.batch.targets) + 0.002 * squares)
    assert probe.optimizer.param_groups[0]["momentum"] == momentum


def test_adadelta_at_the_rate_that_explains_the_printed_loss():
    wrong = port(optimizer=keras.optimizer("adadelta", rho=0.9, epsilon=1e-3))
    source_loss = round(wrong.probe.first_epoch("loss", lr=1.0), 2)
    optimizer = wrong.changed(references=printed(loss=[source_loss])).fixed("adadelta-rate", sure=False).fit.optimizer
    assert optimizer.settings.items() >= {"lr": 1.0, "rho": 0.9, "epsilon": 1e-3}.items()


def test_another_releases_optimiser():
    optimizer = port(optimizer=Keras("2.1").optimizer("nadam", epsilon=1e-4)).fixed("release", sure=False).fit.optimizer
    assert optimizer.keras.release == "3" and optimizer.settings.items() >= {"lr": 0.002, "epsilon": 1e-4}.items()


def test_divergence():
    wrong = port(**REGRESSION, optimizer=keras.optimizer("sgd", lr=5.0))
    wrong.fixed("divergence", words="learning rate", optimizer=keras.optimizer("sgd", lr=0.05))


# The loss


@pytest.mark.parametrize(
    "loss", [nn.L1Loss(), nn.HuberLoss(delta=0.3), lambda a, b: (a - b).abs().mean(), lambda a, b: (a - b).abs()]
)
def test_broadcasting_ends_and_the_loss_stays(loss):
    probe = port(**REGRESSION | {"loss": loss}).fixed("broadcast")
    assert probe.fit.loss is loss and probe.batch.targets.shape == probe.outputs_of(probe.batch).shape


def test_a_summed_loss_is_sure_where_the_source_printed_a_mean():
    wrong = port(references=printed(loss=[1.1]), loss=nn.CrossEntropyLoss(reduction="sum", label_smoothing=0.1))
    loss = wrong.fixed("summed-loss").fit.loss
    assert (loss.reduction, loss.label_smoothing) == ("mean", 0.1)


def test_a_summed_loss_is_a_doubt_where_the_source_printed_none():
    wrong = port(loss=partial(F.cross_entropy, reduction="sum"))
    wrong.fixed("summed-loss", sure=False, words="divide the loss by len(targets)", loss=F.cross_entropy)


def test_the_loss_that_the_source_also_printed_as_a_metric():
    wrong = port(references=printed(loss=[1.5, 1.4, 1.3], mae=[1.5, 1.4, 1.3]), metrics=["mae"], **REGRESSION)
    assert wrong.fixed("other-loss").fit.loss.name == "mean_absolute_error"


def test_class_weights():
    wrong = port(loss=nn.CrossEntropyLoss(torch.tensor([1, 4, 0.1]), label_smoothing=0.2))
    fit = wrong.fixed("class-weights", sure=False).fit
    assert (fit.class_weight, fit.loss.weight, fit.loss.label_smoothing) == ({0: 1, 1: 4, 2: 0.1}, None, 0.2)


def test_the_clipping_of_keras_2_1():
    old = Keras("2.1")
    wrong = port(release=old, optimizer=old.optimizer("adam"), loss=nn.CrossEntropyLoss())
    assert wrong.fixed("cross-entropy", sure=False).fit.loss.name == "sparse_categorical_crossentropy"


@pytest.mark.parametrize(
    ("activation", "kind"),
    [
        (nn.Softmax(1), "softmax-twice"),
        *((layer, "activation-on-logits") for layer in (nn.ReLU(True), nn.Tanh(), nn.Sigmoid())),
    ],
)
def test_an_activation_layer_on_the_logits(activation, kind):
    wrong = port(layers=stack(nn.ReLU(), nn.Linear(8, 3), activation, nn.Flatten()))
    assert isinstance(wrong.fixed(kind).model[1], nn.ReLU)


def test_the_sigmoid_twice():
    layers = stack(nn.Linear(8, 1), nn.Sigmoid())
    port(data=(X, X[:, 0] > 0), layers=layers, loss=keras.loss("binary_crossentropy")).fixed("sigmoid-twice")


def test_an_activation_layer_that_is_also_used_earlier_stays():
    wrong = port(layers=net(lambda net, x: net.relu(net.out(net.relu(net.hidden(x)))), relu=nn.ReLU))
    wrong.fixed("activation-on-logits", words="remove the last relu", line="net.relu(net.out", layers=Net)


def test_an_activation_is_a_doubt_under_from_logits():
    loss = keras.loss("sparse_categorical_crossentropy", from_logits=True)
    wrong = port(layers=stack(nn.Linear(8, 3), nn.Softmax(1)), loss=loss)
    assert wrong.fixed("softmax-twice", sure=False).fit.loss.from_logits


@pytest.mark.parametrize("last", [nn.Softmax(1), nn.Flatten()])
def test_nll_loss_without_logarithms(last):
    wrong = port(layers=stack(nn.Linear(8, 3), last), loss=nn.NLLLoss(ignore_index=2))
    assert wrong.fixed("no-logarithm").fit.loss.ignore_index == 2


# Evaluation


@pytest.mark.parametrize(
    "layers",
    [
        net(lambda net, x: net.out(net.hidden(x)[0][:, -1]), hidden=partial(nn.GRU, 4, 8)),
        net(lambda net, x: net.out(net.hidden(net.mix(x))[:, -1]), mix=partial(nn.TransformerEncoderLayer, 4, 2, 8)),
    ],
)
def test_batch_first(layers):
    port(data=SEQUENCES, layers=layers).fixed("mixed-samples")


def test_a_softmax_over_the_batch():
    assert port(layers=stack(nn.Softmax(0), nn.Linear(8, 3))).fixed("mixed-samples").model[1].dim == -1


def test_a_view_in_place_of_a_transpose():
    wrong = port(data=SEQUENCES, layers=net(lambda net, x: net.out(net.hidden(x.view(4, -1, 4)[-1]))))
    right = net(lambda net, x: net.out(net.hidden(x.transpose(0, 1)[-1])))
    wrong.fixed("mixed-samples", words="transpose", line="x.view", layers=right)


def test_a_mean_over_the_batch_is_a_doubt():
    wrong = port(layers=net(lambda net, x: net.out(net.hidden(x - x.mean(0)))))
    wrong.fixed("mixed-samples", sure=False, words="take no mean", layers=Net)


@pytest.mark.parametrize(
    ("forward", "sure", "words", "line"),
    [
        (lambda net, x: net.out(F.dropout(net.hidden(x), 0.3)), True, "training=self.training", "F.dropout"),
        (lambda net, x: net.out(F.dropout(net.hidden(x), training=True)), False, "self.training", "training=True"),
        (lambda net, x: net.out(nn.Dropout(0.5)(net.hidden(x))), True, "built in __init__", "nn.Dropout"),
        (lambda net, x: net.out(net.hidden(x + torch.randn_like(x))), False, "only if self.training", "randn_like"),
    ],
)
def test_randomness_in_evaluation(forward, sure, words, line):
    right = net(lambda net, x: net.out(F.dropout(net.hidden(x), 0.3, training=net.training)))
    port(layers=net(forward)).fixed("random-evaluation", sure=sure, words=words, line=line, layers=right)


def test_dropout_in_a_plain_list():
    wrong = port(layers=net(lambda net, x: net.out(net.drops[0](net.hidden(x))), drops=lambda: [nn.Dropout(0.3)]))
    assert wrong.fixed("random-evaluation").model.drops[0].p == 0.3


# The weights


@pytest.mark.parametrize(
    ("make", "use", "total"),
    [
        (lambda: [nn.Linear(8, 8)], lambda extra, x: extra[0](x), 139),
        (lambda: {"a": nn.Linear(8, 8)}, lambda extra, x: extra["a"](x), 139),
        (lambda: (nn.Parameter(torch.ones(8)),), lambda extra, x: extra[0] * x, 75),
        (lambda: torch.ones(8, requires_grad=True), torch.mul, 75),
        (lambda: nn.Parameter(torch.ones(8)) + 1, torch.mul, 75),
    ],
)
def test_weights_that_are_missing_from_parameters(make, use, total):
    inner = net(lambda net, x: net.out(use(net.extra, net.hidden(x))), extra=make)
    wrong = port(references=counted("total params", total), layers=lambda: nn.Sequential(inner()))
    assert wrong.fixed("unregistered-weights").weights_without_gradient == []


def test_a_model_with_all_its_layers_in_a_list():
    layers = net(lambda net, x: net.out[0](x), hidden=nn.Identity)

    def only_a_list():
        model = layers()
        del model.out
        model.out = [nn.Linear(4, 3)]
        return model

    assert len(list(port(layers=only_a_list).fixed("unregistered-weights").model.parameters())) == 2


def test_a_layer_built_in_forward():
    wrong = port(layers=net(lambda net, x: net.out(nn.Linear(8, 8)(net.hidden(x)))))
    wrong.fixed("outside-layer", words="call a Linear that is built in __init__", line="nn.Linear(8, 8)", layers=Net)


@pytest.mark.parametrize(("fact", "sure"), [("total params", False), ("trainable params", True)])
def test_weights_that_the_optimiser_does_not_get(fact, sure):
    wrong = port(references=counted(fact, 67), optimizer=lambda weights: optim.SGD(list(weights)[2:], 0.1))
    assert "model.hidden.weight and model.hidden.bias" in wrong.findings[0].evidence
    wrong.fixed("not-optimised", sure=sure, words="all the parameters", optimizer=partial(optim.SGD, lr=0.1))


@pytest.mark.parametrize(
    ("forward", "sure"),
    [(lambda net, x: net.out(net.hidden(x).detach()), False), (lambda net, x: net.out(net.hidden(x)).detach(), True)],
)
def test_weights_that_are_cut_off_from_the_gradient(forward, sure):
    port(layers=net(forward)).fixed("no-gradient", sure=sure, words="remove .detach()", line=".detach()", layers=Net)


@pytest.mark.parametrize("layers", [Net, lambda: copy.deepcopy(Net())])
def test_torchs_initialisers(layers):
    assert not port(layers=layers, initialised=False).fixed("initialisers").model.out.bias.any()


def test_the_users_own_starting_weights_stay():
    def partly_set():
        model = Net()
        nn.init.constant_(model.hidden.weight, 0.25)
        return model

    model = port(layers=partly_set, initialised=False).fixed("initialisers").model
    assert model.hidden.weight.eq(0.25).all() and not model.hidden.bias.any() and not model.out.bias.any()


def test_a_random_start():
    port(deterministic=True).fixed("random-start", words="remove deterministic=True", deterministic=False)


# The layers


def around(make):
    return lambda: nn.Sequential(nn.Linear(4, 8), make(), nn.Linear(8, 3))


@pytest.mark.parametrize(
    ("make", "kind", "sure", "settings"),
    [
        (lambda: nn.BatchNorm1d(8, affine=False), "batch-norm", True, {"momentum": 0.01, "eps": 1e-3, "affine": False}),
        (lambda: copy.deepcopy(nn.BatchNorm1d(8)), "batch-norm", True, {"momentum": 0.01, "eps": 1e-3}),
        (lambda: nn.BatchNorm1d(8, eps=2e-5, momentum=0.9), "batch-norm", False, {"momentum": 0.1, "eps": 2e-5}),
        (lambda: nn.BatchNorm1d(8, eps=2e-5, momentum=None), "batch-norm", True, {"momentum": 0.01, "eps": 2e-5}),
        (lambda: nn.BatchNorm1d(8, momentum=0.2), "batch-norm", False, {"momentum": 0.2, "eps": 1e-3}),
        (lambda: nn.LayerNorm(8), "layer-defaults", False, {"eps": 1e-3}),
        (nn.LeakyReLU, "layer-defaults", False, {"negative_slope": 0.3}),
    ],
)
def test_a_layers_settings(make, kind, sure, settings):
    assert vars(port(layers=around(make)).fixed(kind, sure=sure).model[1]).items() >= settings.items()


def test_another_parameter_count():
    wrong = port(references=counted("total params", 67), layers=stack(nn.Linear(8, 3, bias=False)))
    wrong.fixed("structure", words="total params: 67", layers=Net)


# The data


def test_unscaled_pixels():
    port(layers=lambda: nn.Linear(64, 3), data=(PIXELS, Y)).fixed("unscaled-pixels", sure=False)


def test_pixels_scaled_twice():
    wrong = port(layers=lambda: nn.Linear(64, 3), data=Data((PIXELS / 255, Y), scale=255))
    wrong.fixed("pixels-scaled-twice", words="remove one division by 255", data=(PIXELS / 255, Y))


def test_labels_that_lost_their_inputs():
    right = Data((X[:160], Y[:160]), validation=(X[160:], Y[160:]))
    wrong = port(data=replace(right, train=(X[:160].flip(0), Y[:160])))
    wrong.fixed("unrelated-labels", sure=False, words="same permutation", data=right)


@pytest.mark.parametrize("split", [0, 0.1])
def test_other_samples(split):
    wrong = port(references=References(train_samples=240), validation_split=split)
    assert wrong.fixed("samples").fit.validation_split == 0.25


def test_other_samples_beside_a_validation_set():
    wrong = port(references=References(train_samples=150), data=Data((X[:200], Y[:200]), validation=(X, Y)))
    wrong.fixed("samples", words="train on the source's 150 rows", data=Data((X[:150], Y[:150]), validation=(X, Y)))


def test_other_steps():
    wrong = port(references=References(steps_per_epoch=5))
    assert wrong.fixed("steps").fit.batch_size == 64
    assert wrong.changed(steps_per_epoch=7).fixed("steps").fit.steps_per_epoch == 5


def test_too_few_epochs():
    assert port(references=printed(accuracy=[0.5] * 7)).fixed("epochs").fit.epochs == 7


# Right ports


def glorot_by_hand():
    """Its bound for a wide layer is close to torch's."""
    layer = nn.Linear(4, 25, bias=False)
    nn.init.xavier_uniform_(layer.weight)
    return layer


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"layers": around(lambda: nn.BatchNorm1d(8, momentum=0.1, eps=1e-3))},
        {"layers": around(lambda: nn.Sequential(nn.BatchNorm1d(8, 1e-5, 0.1), nn.LeakyReLU(0.01)))},
        {"layers": around(lambda: nn.BatchNorm1d(8)), "statements": "model[1].momentum, model[1].eps = 0.1, 1e-5"},
        {"layers": around(lambda: nn.Sequential(keras.batch_norm(8, momentum=0.1), nn.Dropout()))},
        {"layers": around(lambda: nn.utils.parametrizations.weight_norm(keras.initialised(nn.Linear(8, 8))))},
        {"layers": stack(nn.Linear(8, 3), nn.LogSoftmax(1)), "loss": nn.NLLLoss()},
        {"layers": stack(nn.Linear(8, 3), nn.Softmax(1)), "loss": lambda p, y: F.cross_entropy(p.log(), y)},
        {"layers": glorot_by_hand, "initialised": False},
        {"optimizer": lambda weights: optim.SGD(weights, 0.001)},
        {"optimizer": lambda weights: optim.SGD([{"params": [weight], "lr": 0.001} for weight in weights])},
        {"optimizer": partial(optim.Adam, eps=1e-7)},
        {"optimizer": partial(optim.Adadelta, lr=0.5, rho=0.9, eps=1e-6)},
        {"optimizer": keras.optimizer("sgd", lr=lambda step: 0.1 / (1 + step), weight_decay=0.01)},
        {"statements": "model.order = [model.hidden, model.out]; model.mask = torch.ones(8)"},
        {"statements": "model.hidden.requires_grad_(False)"},
        {**REGRESSION, "loss": lambda outputs, targets: (outputs[:, 0] - targets).square().mean()},
        {**REGRESSION, "layers": stack(nn.Linear(8, 1), nn.Sigmoid())},
        {
            "data": SEQUENCES,
            "layers": net(lambda net, x: net.out(net.hidden(x.transpose(0, 1))[1][0]), hidden=partial(nn.GRU, 4, 8)),
        },
        {"loss": nn.CrossEntropyLoss(reduction="sum"), "references": printed(loss=[36.0])},
    ],
)
def test_a_right_port_is_left_alone(parts):
    assert port(**parts).findings == []


def test_a_doubt_is_shown_apart_and_does_not_fail(cli):
    text = """
        from repro import Experiment, Fit, Keras, Threshold
        from torch import nn

        keras = Keras("3")
        optimizer = keras.optimizer("adadelta", learning_rate=1.0)
        model = lambda: keras.initialised(nn.Linear(1, 1))
        fit = Fit(model=model, data=([[1.0], [2.0]], [1.0, 2.0]), loss=keras.loss("mse"), optimizer=optimizer)
        experiment = Experiment(fit, thresholds=[Threshold("loss", at_most=1)])
    """
    explained = cli("explain", write("port.py", text))
    assert explained.status == 0 and "Check these against the source" in explained.out
    assert "right only if the source passes it" in explained.words
    document = cli("explain", "port.py", "--json").json
    assert document["findings"] == [] and [doubt["kind"] for doubt in document["doubts"]] == ["adadelta-rate"]
