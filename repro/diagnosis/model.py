"""Mistakes in the layers and their starting weights."""

import math
from collections.abc import Iterator

import torch
from torch import nn

from repro.diagnosis.finding import Effect, Finding
from repro.diagnosis.probe import Probe
from repro.keras.initializers import KERNEL_LAYERS
from repro.keras.layers import BatchNorm
from repro.training.structure import structure_of
from repro.verdict.structure import structure_checks


def other_structure(probe: Probe) -> Iterator[Finding]:
    if probe.number > 1:
        return
    checks = structure_checks(probe.experiment.references, [structure_of(probe.untrained, probe.data)])
    if misses := [check for check in checks if check.status == "miss"]:
        listed = "; ".join(f"{check.label} is {check.ours_text}, not {check.source}" for check in misses[:3])
        yield Finding(
            "structure",
            Effect.OTHER_EXPERIMENT,
            "Layer shapes or parameter counts differ from the summary",
            listed + (f"; and {len(misses) - 3} more." if misses[3:] else "."),
            f"make {misses[0].label} {misses[0].source}",
        )


def default_initialisers(probe: Probe) -> Iterator[Finding]:
    other = probe.fresh(seed=1)
    other.outputs(probe.inputs)
    pairs = zip(probe.untrained.model.named_modules(), other.model.modules(), strict=True)
    drawn = [(name, layer) for (name, layer), twin in pairs if _differ(layer, twin)]
    evidence = [f"{type(layer).__name__} {name} {sign}" for name, layer in drawn if (sign := _torch_default(layer))]
    if probe.keras and evidence:
        yield Finding(
            "initialisers",
            Effect.SHIFTS,
            "The weights start from torch's default initialisers",
            evidence[0] + (f" The same goes for {len(evidence) - 1} more." if evidence[1:] else ""),
            "return keras.initialised(model)",
        )
    elif drawn and probe.experiment.deterministic:
        yield Finding(
            "random-start",
            Effect.OTHER_EXPERIMENT,
            "A deterministic experiment starts from random weights",
            f"Layer {drawn[0][0] or 'model'} differs between seeds 0 and 1.",
            "set the source's starting weights, or remove deterministic=True",
        )


def batch_norm_settings(probe: Probe) -> Iterator[Finding]:
    for name, layer in probe.untrained.model.named_modules():
        if not probe.keras or not isinstance(layer, nn.modules.batchnorm._BatchNorm) or isinstance(layer, BatchNorm):
            continue
        momentum = layer.momentum
        if wrong := momentum is None or momentum == 0.1 or momentum > 0.5:
            title = "BatchNorm's momentum is not Keras's"
            evidence = (
                f"Layer {name} has momentum {momentum}, which in torch is the weight of the new batch. Keras's 0.99 "
                "is the weight of the old average, or 0.01 in torch. Training looks right, and validation is off."
            )
        elif layer.eps == 1e-5:
            title, evidence = "BatchNorm's epsilon is torch's default", f"Layer {name} has 1e-05, and Keras has 0.001."
        else:
            continue
        effect = Effect.SHIFTS if wrong else Effect.NUDGES
        yield Finding("batch-norm", effect, title, evidence, f"keras.batch_norm({layer.num_features})")
        return


def _differ(layer: nn.Module, twin: nn.Module) -> bool:
    return not all(map(torch.equal, layer.parameters(recurse=False), twin.parameters(recurse=False)))


def _torch_default(layer: nn.Module) -> str | None:
    if hasattr(layer, "keras_initializer"):
        return None
    if isinstance(layer, nn.Embedding) and (std := layer.weight.std()) > 0.5:
        return f"has a standard deviation of {std:.2f}, where Keras draws within ±0.05."
    if isinstance(layer, nn.RNNBase):
        within = all(0 < weight.abs().max() <= layer.hidden_size**-0.5 for weight in layer.parameters())
        return "is uniform throughout, where Keras uses Glorot, an orthogonal matrix and zeros." if within else None
    if not isinstance(layer, KERNEL_LAYERS):
        return None
    weight, fan_in = layer.weight, layer.weight[0].numel()
    bound, glorot, largest = fan_in**-0.5, math.sqrt(6 / (fan_in + weight[:, 0].numel())), weight.abs().max().item()
    random_bias = layer.bias is not None and len(layer.bias.unique()) >= min(2, len(layer.bias)) and layer.bias.any()
    if largest <= bound and (random_bias or (weight.numel() >= 100 and largest > 0.9 * bound)):
        biases = " and has random biases" if random_bias else ""
        return f"lies within ±{bound:.3g}{biases}, where Keras draws within ±{glorot:.3g} and starts biases at 0."
    return None
