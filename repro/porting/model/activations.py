"""Keras's activations in torch."""

from repro.keras.releases import Quirk, quirks_of
from repro.porting.model.forms import Channels, Form, Untranslatable

_ELEMENTWISE = {
    "relu": ("nn.ReLU()", "F.relu({0})"),
    "relu6": ("nn.ReLU6()", "F.relu6({0})"),
    "sigmoid": ("nn.Sigmoid()", "torch.sigmoid({0})"),
    "tanh": ("nn.Tanh()", "torch.tanh({0})"),
    "elu": ("nn.ELU()", "F.elu({0})"),
    "selu": ("nn.SELU()", "F.selu({0})"),
    "celu": ("nn.CELU()", "F.celu({0})"),
    "gelu": ("nn.GELU()", "F.gelu({0})"),
    "silu": ("nn.SiLU()", "F.silu({0})"),
    "mish": ("nn.Mish()", "F.mish({0})"),
    "softplus": ("nn.Softplus()", "F.softplus({0})"),
    "softsign": ("nn.Softsign()", "F.softsign({0})"),
    "leaky_relu": ("nn.LeakyReLU(0.2)", "F.leaky_relu({0}, 0.2)"),
    "hard_sigmoid": ("nn.Hardsigmoid()", "F.hardsigmoid({0})"),
    "hard_silu": ("nn.Hardswish()", "F.hardswish({0})"),
    "hard_tanh": ("nn.Hardtanh()", "F.hardtanh({0})"),
    "log_sigmoid": ("nn.LogSigmoid()", "F.logsigmoid({0})"),
    "exponential": ("", "{0}.exp()"),
    "sin": ("", "{0}.sin()"),
    "cos": ("", "{0}.cos()"),
}
_OVER_LAST_AXIS = {
    "softmax": ("nn.Softmax(dim=-1)", "{0}.softmax(-1)"),
    "log_softmax": ("nn.LogSoftmax(dim=-1)", "{0}.log_softmax(-1)"),
}
_SYNONYMS = {"swish": "silu", "swish_impl": "silu", "exp": "exponential", "hard_swish": "hard_silu"}


def usual_activation(name: str) -> str:
    name = name.removesuffix("_v2")
    return _SYNONYMS.get(name, name)


def activation_form(name: str, release: str) -> Form:
    name = usual_activation(name)
    if name == "hard_sigmoid" and Quirk.HARD_SIGMOID_IS_STEEPER in quirks_of(release):
        return Form(function="(0.2 * {0} + 0.5).clamp(0, 1)", takes=Channels.EITHER)
    if name in _ELEMENTWISE:
        return Form(*_ELEMENTWISE[name], takes=Channels.EITHER)
    if name in _OVER_LAST_AXIS:
        return Form(*_OVER_LAST_AXIS[name])
    raise Untranslatable(f"the activation {name}")
