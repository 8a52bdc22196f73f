"""Mistakes in the optimiser."""

import math
from collections.abc import Iterator

from torch import Tensor, nn, optim

from repro.diagnosis.finding import Effect, Finding
from repro.diagnosis.fixes import arguments
from repro.diagnosis.probe import Probe
from repro.diagnosis.translation import KerasOptimizer, as_keras, left_at_torch_defaults
from repro.keras import optimizers
from repro.keras.optimizer_defaults import defaults
from repro.keras.roles import KERNEL_LAYERS

ADADELTA_RATES = (1.0, 0.001)  # the default before TensorFlow 2, and since


def other_rate(probe: Probe) -> Iterator[Finding]:
    used, reference = probe.measured.hyperparameters, probe.reference_settings
    if not reference:
        return
    if used.optimizer != reference.optimizer:
        fix = f"use {reference.optimizer} at a learning rate of {reference.lr:g}"
    elif not math.isclose(used.lr, reference.lr, rel_tol=1e-6):
        fix = _rate_fix(probe, reference.lr)
    else:
        return
    yield Finding(
        "learning-rate",
        Effect.OTHER_EXPERIMENT,
        "The optimiser or its learning rate is not that of the reference runs",
        f"This is {used.optimizer} at {used.lr:g}, and they used {reference.optimizer} at {reference.lr:g}.",
        fix,
    )


def adadelta_rate(probe: Probe) -> Iterator[Finding]:
    """The two defaults are a thousandfold apart, and code is often copied from one release to another."""
    used = probe.measured.hyperparameters
    others = [rate for rate in ADADELTA_RATES if not math.isclose(rate, used.lr, rel_tol=1e-6)]
    if not probe.keras or used.optimizer != "Adadelta" or len(others) != 1 or probe.reference_settings:
        return
    if not probe.uses_initial_rate:
        return
    other = others[0]
    evidence = f"Its rate is {used.lr:g}. Keras's default went from 1 to 0.001 with TensorFlow 2."
    printed = probe.printed_first("loss")
    ours = probe.first_epoch("loss") if printed else None
    with_other = probe.first_epoch("loss", lr=other) if printed else None
    if printed and ours is not None and with_other is not None:
        if abs(ours - printed) <= 2 * abs(with_other - printed):
            return
        evidence += (
            f" The first epoch's loss is {ours:.4g} at this rate and {with_other:.4g} at {other:g}, and the source "
            f"printed {printed:.4g}."
        )
    elif defaults("adadelta", probe.keras.family)["lr"] == other:
        evidence += f" In Keras {probe.keras.release}, this rate is right only if the source passes it."
    else:
        return
    title = f"Adadelta runs at {used.lr:g}, and the source may have run at {other:g}"
    yield Finding("adadelta-rate", Effect.RUINS, title, evidence, _rate_fix(probe, other), sure=False)


def torch_defaults(probe: Probe) -> Iterator[Finding]:
    left = left_at_torch_defaults(probe)
    if not left:
        return
    name, ours = type(probe.optimizer).__name__, probe.optimizer.defaults
    comparisons = [f"{setting} is {ours[setting]:g}, and Keras's default is {left[setting]:g}" for setting in left]
    effect = Effect.SHIFTS
    if "lr" in left:
        effect = Effect.RUINS
    elif left.keys() == {"eps"}:
        effect = Effect.NUDGES
    translated = as_keras(probe)
    yield Finding(
        "optimizer-defaults",
        effect,
        f"{name} is left at torch's defaults",
        f"{'; '.join(comparisons)}. If the source sets its own, write those out.",
        _fix(probe, translated) if translated else f"give {name} {arguments(left)}",
    )


def other_formula(probe: Probe) -> Iterator[Finding]:
    """With equal settings, torch's update rule may still differ from Keras's. Train with both to see if it matters."""
    translated = as_keras(probe)
    if not probe.keras or not translated or isinstance(probe.fit.optimizer, optimizers.Optimizer):
        return
    if not probe.trains_as_written or probe.weights_without_gradient or isinstance(probe.optimizer, optim.SGD):
        return
    ours = probe.first_losses()
    theirs = probe.first_losses(optimizer=probe.keras.optimizer(translated.name, **translated.settings))
    tolerance = 1e-3 if probe.experiment.deterministic else 0.05
    differs = math.isfinite(ours[-1]) and not math.isclose(sum(ours), sum(theirs), rel_tol=tolerance)
    if differs and ours == probe.first_losses():  # data that no seed reaches would differ with one optimiser too
        yield Finding(
            "optimizer-formula",
            Effect.SHIFTS,
            f"torch's {type(probe.optimizer).__name__} does not have Keras's formula",
            f"They add epsilon at different places. After {len(ours)} steps with the same settings, the loss is "
            f"{ours[-1]:.4g} with torch's and {theirs[-1]:.4g} with that of Keras {probe.keras.release}.",
            _fix(probe, translated),
        )


def weight_decay(probe: Probe) -> Iterator[Finding]:
    keras, optimizer = probe.keras, probe.optimizer
    if not keras or isinstance(probe.fit.optimizer, optimizers.Optimizer) or isinstance(optimizer, optim.AdamW):
        return
    groups = [group for group in optimizer.param_groups if group.get("weight_decay")]
    if not groups or groups[0].get("decoupled_weight_decay"):
        return
    decay = groups[0]["weight_decay"]
    evidence = (
        f"l2({decay:g}) pulls twice as hard as weight_decay={decay:g}, spares biases, and adds to the printed loss. "
        "Regularise only the layers that the source does, with the source's factor."
    )
    # For plain SGD, the weight_decay of newer Keras releases is the same as torch's.
    may_be_copied = keras.family.has_new_optimizers and isinstance(optimizer, optim.SGD) and not groups[0]["momentum"]
    if may_be_copied:
        evidence += " The port is right as it is if the source passes weight_decay to its optimiser."
    elif keras.family.has_new_optimizers:
        evidence += " If the source passes weight_decay to its optimiser instead, pass it to keras.optimizer."
    lines = [f"# First remove weight_decay from {type(optimizer).__name__}."]
    for group in groups:
        lines += _regularisation(probe, set(group["params"]), group["weight_decay"])
    yield Finding(
        "weight-decay",
        Effect.SHIFTS,
        "torch's weight_decay is not Keras's regulariser",
        evidence,
        "\n".join(lines),
        sure=not may_be_copied,
    )


def other_release(probe: Probe) -> Iterator[Finding]:
    given, keras = probe.fit.optimizer, probe.keras
    if not keras or not isinstance(given, optimizers.Optimizer) or given.keras.family is keras.family:
        return
    translated = as_keras(probe)
    yield Finding(
        "release",
        Effect.NUDGES,
        "The optimiser is another release's",
        f"It comes from Keras {given.keras.release}, and the experiment states {keras.release}. That is right if the "
        "source uses a legacy optimiser.",
        _fix(probe, translated) if translated else f"take the optimiser from {probe.keras_name}",
        sure=False,
    )


def _regularisation(probe: Probe, decayed: set[Tensor], factor: float) -> Iterator[str]:
    """A layer that has a regulariser already keeps it."""
    keras = probe.keras_name
    for layer, path in probe.paths.items():
        annotation = vars(layer).get("keras_annotation")
        if annotation and annotation.regularizers:
            continue
        if isinstance(layer, (*KERNEL_LAYERS, nn.Embedding, nn.RNNBase)) and decayed.intersection(layer.parameters()):
            role = "embeddings" if isinstance(layer, nn.Embedding) else "kernel"
            yield f"{keras}.layer({path}, {role}_regularizer={keras}.regularizers.L2({factor:g}))"


def _rate_fix(probe: Probe, rate: float) -> str:
    given = probe.fit.optimizer
    translated = as_keras(probe)
    is_stated_release = isinstance(given, optimizers.Optimizer) and given.keras == probe.keras
    if translated and is_stated_release:
        return _fix(probe, KerasOptimizer(translated.name, translated.settings | {"lr": rate}))
    return f"set the learning rate to {rate:g}"


def _fix(probe: Probe, optimizer: KerasOptimizer) -> str:
    settings = {"learning_rate" if name == "lr" else name: value for name, value in optimizer.settings.items()}
    parts = [f'"{optimizer.name}"', arguments(settings)]
    return f"optimizer={probe.keras_name}.optimizer({', '.join(filter(None, parts))})"
