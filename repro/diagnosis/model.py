"""Mistakes in the layers and their starting weights."""

from collections.abc import Iterator

import torch
from msgspec import structs
from torch import nn

from repro.diagnosis.construction import BATCH_NORMS, INITIALISED_LAYERS, TorchDefault
from repro.diagnosis.finding import Effect, Finding
from repro.diagnosis.fixes import listed
from repro.diagnosis.probe import Probe
from repro.keras.layers import BatchNorm
from repro.verdict.structure import structure_checks

# For each setting, torch's default and then Keras's, both in torch's terms.
_BATCH_NORM_DEFAULTS = {"momentum": (0.1, 0.01), "eps": (1e-5, 1e-3)}
_DEFAULTS: dict[type[nn.Module], dict[str, tuple[float, float]]] = {
    **dict.fromkeys(BATCH_NORMS, _BATCH_NORM_DEFAULTS),
    nn.LayerNorm: {"eps": (1e-5, 1e-3)},
    nn.GroupNorm: {"eps": (1e-5, 1e-3)},
    nn.LeakyReLU: {"negative_slope": (0.01, 0.3)},
}


def other_structure(probe: Probe) -> Iterator[Finding]:
    references, structure = probe.experiment.references, probe.measured.structure
    of_this_fit = structs.replace(
        references,
        layers=references.layers if probe.number == 1 else [],
        facts=[structs.replace(fact, fit=1) for fact in references.facts if fact.fit == probe.number],
    )
    # Only reading a stream would show how long it is.
    splits = {name: structure.splits[name] for name, source in probe.data.named.items() if source.rows}
    checks = structure_checks(of_this_fit, [probe.as_run(structs.replace(structure, splits=splits))])
    misses = [check for check in checks if check.status == "miss"]
    if not misses:
        return
    sentences = [f"{check.label}: {check.ours_text} here and {check.source} in the source" for check in misses[:3]]
    if len(misses) > 3:
        sentences.append(f"{len(misses) - 3} more differ")
    yield Finding(
        "structure",
        Effect.OTHER_EXPERIMENT,
        "The layers or the data differ from what the source printed",
        "; ".join(sentences) + ".",
        f"match the source's {misses[0].label}: {misses[0].source}",
    )


def batch_norm_momentum(probe: Probe) -> Iterator[Finding]:
    if not probe.keras:
        return
    unconverted, cumulative = {}, []
    for layer, path in probe.paths.items():
        if not isinstance(layer, BATCH_NORMS) or isinstance(layer, BatchNorm):
            continue
        if layer.momentum is None:
            cumulative.append(path)
        elif layer.momentum > 0.5:
            unconverted[path] = layer.momentum
    if unconverted:
        path, momentum = next(iter(unconverted.items()))
        yield Finding(
            "batch-norm",
            Effect.SHIFTS,
            "BatchNorm's momentum looks copied from Keras",
            f"{path} has momentum={momentum:g}. In torch that is the weight of the new batch, and in Keras of the old "
            f"average, so it is right only if the source has momentum={1 - momentum:g}.",
            "\n".join(f"{path}.momentum = {1 - momentum:g}" for path, momentum in unconverted.items()),
            sure=False,
        )
    if cumulative:
        yield Finding(
            "batch-norm",
            Effect.SHIFTS,
            "BatchNorm averages over all batches alike",
            f"{cumulative[0]} has momentum=None, which Keras does not offer. Keras's default is 0.01 in torch's terms.",
            "\n".join(f"{path}.momentum = 0.01" for path in cumulative),
        )


def layer_defaults(probe: Probe) -> Iterator[Finding]:
    """Settings that the port does not write out, where torch's default is not Keras's."""
    if not probe.keras:
        return
    alike: dict[tuple[type[nn.Module], tuple[str, ...]], list[str]] = {}
    for layer, path in probe.paths.items():
        settings = _DEFAULTS.get(type(layer), {})
        left = tuple(setting for setting in settings if isinstance(getattr(layer, setting), TorchDefault))
        if left:
            alike.setdefault((type(layer), left), []).append(path)
    for (kind, left), paths in alike.items():
        defaults = {setting: _DEFAULTS[kind][setting] for setting in left}
        comparisons = [
            f"{setting} is {ours:g}, and Keras's default is {theirs:g}" for setting, (ours, theirs) in defaults.items()
        ]
        lines = [f"{path}.{setting} = {theirs:g}" for path in paths for setting, (_, theirs) in defaults.items()]
        yield Finding(
            "batch-norm" if kind in BATCH_NORMS else "layer-defaults",
            Effect.NUDGES if left == ("eps",) else Effect.SHIFTS,
            f"{kind.__name__} is left at torch's defaults",
            f"In {listed(paths)}, {'; '.join(comparisons)}. These values are in torch's terms. If the source sets "
            "its own, write those out.",
            "\n".join(lines),
            sure=left == ("momentum", "eps"),  # one setting alone may have been left out because it agrees
        )


def default_initialisers(probe: Probe) -> Iterator[Finding]:
    if not probe.keras:
        return
    layers = [layer for layer in probe.paths if isinstance(layer, INITIALISED_LAYERS)]
    untouched = {layer: probe.construction.untouched_weights(layer) for layer in layers}
    names = [f"{probe.paths[layer]}.{name}" for layer in layers for name in untouched[layer]]
    if not names:
        return
    remaining = [layer for layer in layers if not hasattr(layer, "keras_initializer")]
    whole = [layer for layer in remaining if len(untouched[layer]) == len(list(layer.parameters()))]
    lines = [
        f"# First give {probe.paths[layer]} its input size." for layer in layers if layer in probe.construction.lazy
    ]
    if whole == remaining:
        lines.append(f"return {probe.keras_name}.initialised(model)")
    else:  # that would overwrite the weights that the user has set
        for layer in layers:
            if layer in whole:
                lines.append(f"{probe.keras_name}.initialised({probe.paths[layer]})")
            else:
                lines += [_initialisation(probe.paths[layer], name) for name in untouched[layer]]
    yield Finding(
        "initialisers",
        Effect.SHIFTS,
        "The weights start from torch's default initialisers",
        f"Nothing replaces what torch drew for {listed(names)}. Keras's defaults are Glorot for kernels, zero for "
        "biases, and ±0.05 for embeddings. If the source names an initialiser, use that one.",
        "\n".join(lines),
    )


def random_start(probe: Probe) -> Iterator[Finding]:
    if not probe.experiment.deterministic:
        return
    pairs = zip(probe.paths.items(), probe.model_of_seed(1).modules(), strict=True)
    drawn = [path for (layer, path), twin in pairs if not _have_equal_weights(layer, twin)]
    if drawn:
        yield Finding(
            "random-start",
            Effect.OTHER_EXPERIMENT,
            "A deterministic experiment starts from random weights",
            f"The weights of {listed(drawn)} differ between seeds 0 and 1.",
            "set the source's starting weights, or remove deterministic=True",
        )


def _initialisation(path: str, name: str) -> str:
    """Keras's default for one weight of a layer."""
    if name.startswith("bias"):
        return f"nn.init.zeros_({path}.{name})"
    if name.startswith("weight_hh"):
        return f"nn.init.orthogonal_({path}.{name})"
    return f"nn.init.xavier_uniform_({path}.{name})"


def _have_equal_weights(layer: nn.Module, twin: nn.Module) -> bool:
    return all(map(torch.equal, layer.parameters(recurse=False), twin.parameters(recurse=False)))
