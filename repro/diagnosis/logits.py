"""A last activation that does not suit the loss."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from repro.diagnosis.finding import Effect, Finding
from repro.diagnosis.fixes import arguments, torch_loss_settings
from repro.diagnosis.output import Output
from repro.diagnosis.probe import Probe
from repro.diagnosis.trace import Call

_KEEP_VALUES = {
    *("view", "reshape", "squeeze", "unsqueeze", "flatten", "permute", "transpose", "getitem"),
    *("contiguous", "clone", "float", "to", "dropout"),
}
_ACTIVATIONS = {"softmax", "sigmoid", "tanh", "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "softplus"}
_APPLY_SOFTMAX = {"cross_entropy", "softmax", "log_softmax"}
_APPLY_SIGMOID = {"binary_cross_entropy_with_logits", "sigmoid"}


def activation_on_logits(output: Output) -> Iterator[Finding]:
    # Only what the loss does to the outputs themselves counts: after a logarithm, probabilities are logits again.
    applied = {call.name for call in output.loss_trace.calls if _skip_rearranging(call.previous) is None}
    takes_softmax = bool(applied & _APPLY_SOFTMAX)
    takes_sigmoid = bool(applied & _APPLY_SIGMOID)
    last = _skip_rearranging(output.last_call)
    if last is None or not (takes_softmax or takes_sigmoid):
        return
    if last.name in _ACTIVATIONS:
        activation = last.name
    elif _are_probabilities(output.values):
        activation = "softmax"
    else:
        return

    if activation == "softmax" and takes_softmax:
        kind, title = "softmax-twice", "Softmax is applied twice"
        evidence = "The model ends in a softmax, and the loss takes one again."
        if output.values.dim() == 2:
            classes = output.values.shape[1]
            floor = math.log(math.e + classes - 1) - 1
            evidence += f" With {classes} classes the mean loss can then never fall below {floor:.2f}."
    elif activation == "sigmoid" and takes_sigmoid:
        kind, title = "sigmoid-twice", "The sigmoid is applied twice"
        evidence = "The model ends in a sigmoid, and the loss takes one again. No probability can then be below 0.5."
    else:
        kind, title = "activation-on-logits", f"The logits pass through {activation}"
        evidence = f"The loss takes logits, which need their whole range, and the model ends in {activation}."

    # With from_logits=True, the source's loss takes whatever its model ends in, so the port may be faithful.
    may_be_copied = getattr(output.loss, "from_logits", False)
    if not may_be_copied:
        evidence += " If the source does this too, say so with keras.loss(..., from_logits=True)."
    layer = _sole_use(output.probe, last)
    fix = f"{layer} = nn.Identity()" if layer else last.instruction(f"remove the last {activation}")
    yield Finding(kind, Effect.RUINS, title, evidence, fix, sure=not may_be_copied)


def missing_logarithm(output: Output) -> Iterator[Finding]:
    applied = output.loss_trace.names
    largest = output.values.max().item()
    if "nll_loss" not in applied or applied & {"log", "log_softmax", "logsumexp"} or largest <= 0:
        return
    last = _skip_rearranging(output.last_call)
    settings = torch_loss_settings(output.loss)
    if last and last.name == "softmax":
        fix = last.instruction("call log_softmax in place of softmax")
        layer = _sole_use(output.probe, last)
        if layer and isinstance(last.layer, nn.Softmax):
            fix = f"{layer} = nn.LogSoftmax(dim={last.layer.dim})"
    elif settings is not None:
        fix = output.loss_fix(f"nn.CrossEntropyLoss({arguments(settings)})")
    else:
        fix = "in the loss, call cross_entropy in place of nll_loss"
    evidence = f"It expects log-probabilities, which are never positive, and the model's outputs reach {largest:.3g}."
    yield Finding("no-logarithm", Effect.RUINS, "NLLLoss gets no logarithms", evidence, fix)


def _skip_rearranging(call: Call | None) -> Call | None:
    while call and call.name in _KEEP_VALUES:
        call = call.previous
    return call


def _are_probabilities(outputs: Tensor) -> bool:
    if outputs.dim() < 2 or outputs.shape[-1] < 2 or outputs.min() < 0:
        return False
    return torch.allclose(outputs.sum(-1), outputs.new_ones(()), atol=1e-4)


def _sole_use(probe: Probe, call: Call) -> str | None:
    """The path of the activation layer that made this call, if replacing that layer would change nothing else."""
    layer = call.layer
    if layer is None or type(layer).__module__ != nn.ReLU.__module__ or probe.model_trace.layers.count(layer) > 1:
        return None
    return probe.paths.get(layer)
