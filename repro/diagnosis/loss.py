"""Mistakes between the model's outputs and the loss."""

import math
from collections.abc import Iterator

import torch

from repro.diagnosis.finding import Effect, Finding
from repro.diagnosis.probe import Probe
from repro.keras import Family
from repro.keras.losses import Loss

PROBE_STEPS = 20
_RESHAPES = {"view", "reshape", "squeeze", "unsqueeze", "flatten", "contiguous", "__getitem__", "float", "to"}


def activation_twice(probe: Probe) -> Iterator[Finding]:
    outputs, applied = probe.outputs, set(probe.loss_calls)
    last = next((name for name in reversed(probe.model_calls) if name not in _RESHAPES), "")
    classes = outputs.shape[-1]
    probabilities = classes > 1 and outputs.min() >= 0 and torch.allclose(outputs.sum(-1), torch.tensor(1.0), atol=1e-4)
    if probabilities and applied & {"cross_entropy", "softmax", "log_softmax"}:
        floor = math.log(math.e + classes - 1) - 1
        yield Finding(
            "softmax-twice",
            Effect.RUINS,
            "Softmax is applied twice",
            "Each row of the model's output sums to 1, and the loss takes a softmax of it again. "
            f"With {classes} classes the loss can then never fall below {floor:.2f}.",
            "remove the last nn.Softmax, so that the model returns logits",
        )
    elif last == "sigmoid" and applied & {"binary_cross_entropy_with_logits", "sigmoid"}:
        yield Finding(
            "sigmoid-twice",
            Effect.RUINS,
            "The sigmoid is applied twice",
            "The model ends in a sigmoid, and the loss takes one again. No probability can then be below 0.5.",
            "remove the last nn.Sigmoid, so that the model returns logits",
        )
    elif "nll_loss" in applied and not applied & {"log", "log_softmax"} and outputs.max() > 0:
        yield Finding(
            "no-logarithm",
            Effect.RUINS,
            "NLLLoss gets no logarithms",
            f"It expects log-probabilities, and the model's outputs reach {outputs.max():.3g}.",
            'return logits, and use loss=keras.loss("sparse_categorical_crossentropy")',
        )


def broadcast_targets(probe: Probe) -> Iterator[Finding]:
    outputs, targets = probe.outputs, probe.targets
    if outputs.shape == targets.shape or not 1 < outputs.numel() == targets.numel() == len(targets):
        return
    # Outputs that equal the targets show it whatever the weights are.
    perfect = targets.reshape(outputs.shape).float()
    if not torch.allclose(probe.fit.loss(perfect, targets), probe.fit.loss(perfect, targets.reshape(outputs.shape))):
        shapes = [", ".join(["N", *map(str, tensor.shape[1:])]) for tensor in (targets, outputs)]
        yield Finding(
            "broadcast",
            Effect.RUINS,
            f"Targets of shape [{shapes[0]}] meet outputs of shape [{shapes[1]}]",
            "torch broadcasts them to [N, N] and compares each output with every target, so the loss stalls near "
            f"the targets' variance, {probe.data.train.targets.float().var():.4g}. Keras adds the missing axis.",
            'loss=keras.loss("mse"), or y = y.reshape(-1' + ", 1" * (outputs.dim() - 1) + ")",
        )


def other_cross_entropy(probe: Probe) -> Iterator[Finding]:
    loss, keras = probe.fit.loss, probe.keras
    if not keras or not {"cross_entropy", "nll_loss", "binary_cross_entropy_with_logits"} & set(probe.loss_calls):
        return
    clips, should = "clamp" in probe.loss_calls, keras.family is Family.KERAS_2_1
    if clips != should and not (isinstance(loss, Loss) and loss.from_logits):
        name = "binary" if probe.outputs[0].numel() == 1 else "categorical"
        yield Finding(
            "cross-entropy",
            Effect.NUDGES,
            "The cross-entropy is another release's",
            f"Keras {keras.release} {'clips' if should else 'does not clip'} probabilities at 1e-7, and this loss "
            f"{'does' if clips else 'does not'}. A clipped sample costs at most 16.1 and teaches nothing.",
            f'loss=keras.loss("{name}_crossentropy")',
        )


def divergence(probe: Probe) -> Iterator[Finding]:
    step, train = probe.fresh(), probe.data.train
    step.model.train()
    batches = torch.randperm(len(train)).split(probe.fit.batch_size)
    losses = []
    for number in range(min(PROBE_STEPS, probe.fit.epochs * len(batches))):
        batch = batches[number % len(batches)]
        losses.append(step(train.inputs[batch], train.targets[batch])[0].item())
    overflows = not all(map(math.isfinite, losses))
    if overflows or (len(losses) > 5 and min(losses[-5:]) > 100 * abs(losses[0]) > 0):
        yield Finding(
            "divergence",
            Effect.OTHER_EXPERIMENT,
            "Training diverges",
            f"The loss goes from {losses[0]:.4g} to {losses[-1]:.4g} in {len(losses)} steps.",
            "scale the inputs and set the learning rate as the source does",
        )
